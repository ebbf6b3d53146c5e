// Writes an engine's command line from its table of flags.
#include "base/text.hpp"
#include "models/runtimes/flag_row.hpp"
#include "models/runtimes/options.hpp"

namespace memprof {
namespace {

using Effect = FlagRow::Effect;
using Values = FlagRow::Values;

constexpr const char* hidden = "***";

}  // namespace

std::string stored_value(const FlagRow& row, const Deployment& deployment) {
  if (row.into == "model") return deployment.model_setting == row.key ? deployment.model : "";
  if (row.into == "file") return deployment.file.value_or("");
  if (row.into == "revision") return deployment.revision.value_or("");
  std::string value = setting_of(deployment.options, row.key);
  for (const OptionValue& option : values_of(deployment.options)) {
    if (option.text.key == row.into) value = option.value;
  }
  return value == row.usual ? "" : value;
}

Words written(const FlagRow& row, const Deployment& deployment) {
  std::string value = stored_value(row, deployment);
  if (value.empty() || row.name.empty()) return {};
  if (row.values == Values::none)
    return value == "true" ? Words{row.name} : row.negation.empty() ? Words{} : Words{row.negation};
  if (row.values == Values::many) return split_at(row.name + ' ' + value, ' ');
  // Of the engine's words for it, the longest is the plainest.
  const std::string ours = value;
  for (const auto& [theirs, meaning] : row.words) {
    if (meaning == ours && !row.words.contains(ours) &&
        (value == ours || theirs.size() > value.size()))
      value = theirs;
  }
  return {row.name, value};
}

bool is_signed(const std::string& word) {
  return word.find("://") != std::string::npos && word.find_first_of("@?") != std::string::npos;
}

Words without_secrets(const FlagRow* row, Words words) {
  for (std::size_t i = row != nullptr ? 1 : 0; i < words.size(); ++i) {
    if (is_signed(words[i]) || (row != nullptr && row->effect == Effect::secret)) words[i] = hidden;
  }
  return words;
}

Words FlagTable::model_words(const Deployment& deployment) const {
  const Words flagged =
      written(*std::ranges::find(rows_, deployment.model_setting, &FlagRow::key), deployment);
  if (!is_argparse_ || flagged.empty()) return without_secrets(nullptr, flagged);
  return without_secrets(nullptr,
                         model_flag_.empty() ? Words{flagged[1]} : Words{model_flag_, flagged[1]});
}

Words FlagTable::write_flags(Deployment deployment) const {
  dialect_.write(deployment.options);
  Words words;
  for (const FlagRow& row : rows_) {
    if (row.effect == Effect::modelled && row.into != "model")
      std::ranges::copy(written(row, deployment), std::back_inserter(words));
  }
  return words;
}

std::string FlagTable::write(const Deployment& deployment) const {
  return rewrite(model_words(deployment), {.model = deployment.model}, deployment);
}

std::string FlagTable::rewrite(const Words& arguments, Deployment before, Deployment after) const {
  dialect_.write(before.options);
  dialect_.write(after.options);
  std::vector<std::string> problems;
  std::vector<Given> all = split(arguments, problems);
  if (after.model != before.model && !all.empty()) all[0].words = model_words(after);
  Words command;
  for (const FlagRow& row : rows_) {
    if (row.effect != Effect::modelled || row.into == "model") continue;
    if (row.name.empty() && stored_value(row, after) == "true")
      command.push_back(row.variable + "=1");
    const Words words = written(row, after);
    if (words == written(row, before)) continue;
    const auto given = std::ranges::find(all, &row, &Given::row);
    (given != all.end() ? *given : all.emplace_back()).words = words;
  }
  command.insert(command.end(), programs_[0].begin(), programs_[0].end());
  for (const Given& given : all)
    std::ranges::transform(given.words, std::back_inserter(command), shell_word);
  return joined(command, " ");
}

}  // namespace memprof

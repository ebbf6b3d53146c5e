#include "cli/request/engine_command.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include "base/files.hpp"
#include "base/text.hpp"
#include "cli/console/output.hpp"
#include "cli/request/manifest.hpp"
#include "models/runtimes/options.hpp"
#include "profile/runs.hpp"

namespace memprof::cli {
namespace {

constexpr const char* name_characters =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_";
constexpr std::size_t largest_expansion_bytes = 1 << 20;
constexpr std::size_t most_problems_told = 12;

/// Takes `word` in if it is NAME=VALUE.
bool assign(const std::string& word, Variables& variables) {
  const std::size_t equals = word.find_first_not_of(name_characters);
  if (equals == 0 || equals == std::string::npos || word[equals] != '=') return false;
  variables[word.substr(0, equals)] = word.substr(equals + 1);
  return true;
}

/// One simple command. What it assigns or exports stays in `variables`.
std::optional<EngineCommand> engine_in_words(const Words& words, Variables& variables) {
  for (const std::string& word : words) {
    if (!assign(word, variables) && word != "env" && word != "export" && word != "exec") break;
  }
  for (const RuntimeModule& runtime : runtimes()) {
    if (runtime.flags == nullptr) continue;
    if (const auto arguments = runtime.flags().arguments_in(words))
      return EngineCommand{&runtime, {.arguments = *arguments, .variables = variables}};
  }
  return std::nullopt;
}

/// The first command of a shell's script that starts an engine.
std::optional<EngineCommand> engine_in_script(std::string script, Variables variables) {
  std::erase(script, '\r');
  for (std::size_t at = 0; (at = script.find("\\\n", at)) != std::string::npos;)
    script.replace(at, 2, "  ");
  for (const std::string& line : split_at(script, '\n')) {
    if (trimmed(line).starts_with('#')) continue;
    Words command;
    bool is_redirected = false;
    for (std::string word : split_words(line + " ;", "a line of its script")) {
      const bool is_operator = word.find_first_not_of("&|;") == std::string::npos && !word.empty();
      const bool is_last = is_operator || word.ends_with(';');
      if (is_last) word.pop_back();
      is_redirected |= word.starts_with('#') || word.starts_with('>') || word.starts_with("2>") ||
                       word.starts_with("&>");
      if (!is_operator && !is_redirected) {
        // A variable that stands alone may hold several words.
        const std::string text = expanded(word, variables);
        std::ranges::copy(word.starts_with('$') && text != word && !text.starts_with('{')
                              ? split_words(text, "a variable")
                              : Words{text},
                          std::back_inserter(command));
      }
      if (!is_last) continue;
      if (auto engine = engine_in_words(std::exchange(command, {}), variables)) return engine;
      is_redirected = false;
    }
  }
  return std::nullopt;
}

const RuntimeModule* runtime_in_image(const std::string& image) {
  const auto found = std::ranges::find_if(runtimes(), [&](const RuntimeModule& one) {
    return one.flags != nullptr && one.flags().has_image(image);
  });
  return found != runtimes().end() ? &*found : nullptr;
}

/// Unset unless the words are `docker run` or its like, with an image that we know.
std::optional<Container> container_of(const Words& words) {
  const auto run = std::ranges::find(words, "run");
  const auto image = std::find_if(run, words.end(), [](const std::string& word) {
    return word.find('=') == std::string::npos && runtime_in_image(word) != nullptr;
  });
  if (image == words.end()) return std::nullopt;
  Container container{.image = *image, .arguments = {image + 1, words.end()}};
  for (auto word = run + 1; word < image; ++word) {
    const std::size_t equals = word->starts_with("--") ? word->find('=') : std::string::npos;
    const std::string flag = word->substr(0, equals);
    const std::string value = equals != std::string::npos ? word->substr(equals + 1) : word[1];
    if (flag == "-e" || flag == "--env") assign(value, container.variables);
    if (flag == "--entrypoint") container.entry_point = {value};
  }
  return container;
}

std::string config_text(const EngineCommand& command, const std::filesystem::path& path) {
  const auto found = command.files.find(path.filename());
  return found != command.files.end() ? found->second : read_text(path, largest_manifest_bytes);
}

}  // namespace

std::string expanded(std::string_view text, const Variables& variables, bool for_kubernetes) {
  std::string result;
  for (std::size_t at = 0; (at = text.find('$')) != std::string_view::npos &&
                           result.size() < largest_expansion_bytes;) {
    result += text.substr(0, at);
    text.remove_prefix(at);
    const bool is_closed = text.starts_with(for_kubernetes ? "$(" : "${");
    const std::size_t start = is_closed ? 2 : 1;
    const std::size_t name_end =
        std::min(text.find_first_not_of(name_characters, start), text.size());
    const std::size_t close = is_closed ? text.find(for_kubernetes ? ')' : '}') : name_end - 1;
    if (close == std::string_view::npos) break;
    const auto found = variables.find(std::string(text.substr(start, name_end - start)));
    const std::string_view modifier = is_closed ? text.substr(name_end, close - name_end) : "";
    const bool is_known = found != variables.end() && (is_closed || !for_kubernetes);
    if ((modifier.starts_with(":-") && (!is_known || found->second.empty())) ||
        (modifier.starts_with('-') && !is_known)) {
      result += modifier.substr(modifier.find('-') + 1);
    } else {
      result += is_known ? found->second : text.substr(0, close + 1);
    }
    // $$ is a $ that is left for the container's shell.
    text.remove_prefix(text.starts_with("$$") ? 2 : close + 1);
  }
  return result += text;
}

Variables own_variables() {
  Variables variables;
  for (char** entry = environ; *entry != nullptr; ++entry) assign(*entry, variables);
  // That is of this machine's cards, and --gpu names another's.
  variables.erase("CUDA_VISIBLE_DEVICES");
  return variables;
}

std::string known_programs() {
  Words programs;
  for (const RuntimeModule& runtime : runtimes()) {
    if (runtime.flags != nullptr) programs.push_back("`" + runtime.flags().write({}) + "`");
  }
  return joined(programs, " or ");
}

std::optional<EngineCommand> engine_in(const Container& container) {
  const RuntimeModule* built_in = runtime_in_image(container.image);
  Words words = container.entry_point.value_or(Words());
  words.insert(words.end(), container.arguments.begin(), container.arguments.end());
  Variables variables = container.variables;
  // As sh -c or bash -lc.
  const auto is_script_flag = [](const std::string& word) {
    return word.size() > 1 && word[0] == '-' && word[1] != '-' && word.ends_with('c');
  };
  const auto flag = std::ranges::find_if(words, is_script_flag);
  std::optional<EngineCommand> engine =
      !words.empty() && words[0].ends_with("sh") && words.end() - flag > 1
          ? engine_in_script(flag[1], variables)
          : engine_in_words(words, variables);
  if (!engine && built_in != nullptr && !container.entry_point)
    engine = {built_in, {.arguments = words, .variables = container.variables}};
  if (!engine) return engine;

  const std::string tag =
      split_at(container.image.substr(0, container.image.find('@')), ':').back();
  if (engine->runtime == built_in && tag.starts_with('v') && version_order(tag.substr(1)) > 0)
    engine->version = tag.substr(1, tag.find_first_not_of("0123456789.", 1) - 1);
  const Variables& seen = engine->invocation.variables;
  if (const auto listed = seen.find("CUDA_VISIBLE_DEVICES");
      listed != seen.end() && listed->second.find('$') == std::string::npos)
    engine->cards = std::ssize(split_at(listed->second, ','));
  return engine;
}

EngineCommand read_command(const Words& words) {
  const bool is_line = words.size() == 1;
  const auto container = container_of(is_line ? split_words(words[0], "the command") : words);
  const auto engine = engine_in(container.value_or(Container{
      .entry_point = is_line ? Words{"sh", "-c", words[0]} : words, .variables = own_variables()}));
  if (engine) return *engine;
  throw InputError("the command after -- must be " + known_programs() +
                   "; `memprof exec` runs any other");
}

void apply_command(const EngineCommand& command, bool has_runtime, Request& request) {
  const RuntimeModule& runtime = *command.runtime;
  RunnerOptions& options = request.options;
  if (has_runtime && runtime_key(options) != runtime.keys[0])
    throw InputError(fmt::format("the command is {}'s, and --runtime names another", runtime.name));
  set_runtime_key(options, runtime.keys[0]);
  if (!options.runtime_version) options.runtime_version = command.version;

  Invocation invocation = command.invocation;
  if (const auto path = runtime.flags().read(invocation, options).config_file)
    invocation.config = config_arguments(config_text(command, *path), *path, runtime.flags());
  Reading reading = runtime.flags().read(invocation, options);
  if (reading.problems.size() > most_problems_told) reading.problems.resize(most_problems_told);
  if (!reading.problems.empty()) throw InputError(joined(reading.problems, "; and "));
  const Deployment& deployment = reading.deployment;
  if (deployment.model.empty()) throw InputError("the command names no model");
  if (const std::int64_t needed = deployment.options.tp;
      command.cards &&
      (*command.cards < needed || (*command.cards > 1 && !is_taken({"--tp"}, runtime.takes)))) {
    throw InputError(
        *command.cards < needed
            ? fmt::format("the command needs {} GPUs, and is given {}", needed, *command.cards)
            : unmodelled(fmt::format("{} on {} GPUs", runtime.name, *command.cards)));
  }
  if (!reading.unknown_variables.empty())
    notice("WARNING: memprof assumes that these variables change no memory: " +
           joined(reading.unknown_variables));
  request.model = deployment.model + (deployment.file ? ":" + *deployment.file : "");
  request.revision = deployment.revision;
  request.arguments = reading.arguments;
  options = deployment.options;
}

}  // namespace memprof::cli

// Finds a runtime and its version.
#include <fmt/format.h>

#include <algorithm>

#include "base/regex.hpp"
#include "base/text.hpp"
#include "models/runtimes/runtime.hpp"
#include "profile/runs.hpp"

namespace memprof {
namespace {

std::vector<RuntimeModule>& registry() {
  static std::vector<RuntimeModule> modules;
  return modules;
}

bool is_release_of(std::string_view wanted, const RuntimeVersion& version) {
  return !version.name.empty() &&
         (std::string(wanted) + '.').starts_with(std::string(version.name) + '.');
}

bool is_numbered(const std::string& version) {
  constexpr std::size_t longest = 60;
  static const std::regex form(R"(\d+\.\d+[\w.+]*)");
  return version.size() < longest && std::regex_match(version, form);
}

}  // namespace

bool add_runtime(RuntimeModule runtime) {
  registry().push_back(std::move(runtime));
  // The linker decides the order of these calls.
  std::ranges::stable_sort(registry(), {}, [](const RuntimeModule& one) {
    RunnerOptions options;
    set_runtime_key(options, one.keys[0]);
    return options.runtime;
  });
  return true;
}

const std::vector<RuntimeModule>& runtimes() { return registry(); }

const RuntimeModule& runtime_of(const RunnerOptions& options) {
  static const RuntimeModule blank{.description = "a runtime that this memprof does not have"};
  for (const RuntimeModule& runtime : runtimes()) {
    if (runtime.keys[0] == runtime_key(options)) return runtime;
  }
  return blank;
}

void choose_runtime(RunnerOptions& options, std::string_view text) {
  const std::string name = lower_case(trimmed(text.substr(0, text.find('@'))));
  if (const std::size_t at = text.find('@'); at != std::string_view::npos)
    options.runtime_version =
        trimmed(text.substr(at + (text.substr(at).starts_with("@v") ? 2 : 1)));
  std::vector<std::string> keys;
  for (const RuntimeModule& runtime : runtimes()) {
    if (std::ranges::count(runtime.keys, name) > 0)
      return set_runtime_key(options, runtime.keys[0]);
    keys.push_back(runtime.keys[0]);
  }
  throw InputError(unknown_name("runtime", name, keys));
}

std::size_t version_index(const RunnerOptions& options) {
  const std::vector<RuntimeVersion>& versions = runtime_of(options).versions;
  for (std::size_t i = 1; options.runtime_version && i < versions.size(); ++i) {
    if (is_release_of(*options.runtime_version, versions[i])) return i;
  }
  if (!runtime_of(options).has_pool || !is_numbered(options.runtime_version.value_or(""))) return 0;
  const auto before = std::ranges::find_if(versions, [&](const RuntimeVersion& version) {
    return version_order(version.name) <= version_order(options.runtime_version.value_or(""));
  });
  return std::min(before, versions.end() - 1) - versions.begin();
}

RunnerOptions settled(RunnerOptions options) {
  const RuntimeModule& runtime = runtime_of(options);
  const RuntimeVersion& found = runtime.versions[version_index(options)];
  if (const auto wanted = options.runtime_version; wanted && !is_release_of(*wanted, found)) {
    if (runtime.has_pool && is_numbered(*wanted)) return options.resolved();
    std::vector<std::string> known;
    std::pair<double, std::string> nearest = {INFINITY, ""};
    for (const auto& [name, style] : runtime.versions) {
      known.push_back(fmt::format("{}{}{}", runtime_key(options), name.empty() ? "" : "@", name));
      nearest =
          std::min(nearest, {std::abs(version_order(name) - version_order(*wanted)), known.back()});
    }
    throw InputError(
        fmt::format("--runtime has no version {}; choose {}{}, or run your own version with "
                    "--engine installed or under `memprof exec`",
                    in_quotes(*wanted), joined(known, " or "),
                    known.size() > 1 ? " (the nearest is " + nearest.second + ")" : ""));
  }
  if (!found.name.empty()) options.runtime_version = found.name;
  return options.resolved();
}

std::string runtime_name(const RunnerOptions& options) {
  const RuntimeModule& runtime = runtime_of(options);
  const auto version = options.resolved().runtime_version;
  return (runtime.keys.empty() ? options.other_runtime : runtime.name) +
         (version ? " " + *version : "");
}

Attention attention_used(const ModelSpec& model, const RunnerOptions& options) {
  const ExecutionStyle& style = style_of(options);
  const bool capped = std::ranges::any_of(model.layers, [](const LayerSpec& layer) {
    const Scoring* scoring = scoring_of(layer.mixer);
    return scoring != nullptr && scoring->softcap > 0;
  });
  const bool fuses = (style.fuses_sinks || !has_sinks(model)) && (style.fuses_softcap || !capped);
  return fuses ? options.attention : Attention::eager;
}

}  // namespace memprof

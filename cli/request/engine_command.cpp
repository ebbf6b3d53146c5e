#include "cli/request/engine_command.hpp"

#include <fmt/format.h>

#include "base/files.hpp"
#include "base/regex.hpp"
#include "base/text.hpp"
#include "cli/console/output.hpp"
#include "cli/request/manifest.hpp"
#include "models/runtimes/options.hpp"
#include "profile/runs.hpp"

namespace memprof::cli {
namespace {

constexpr std::size_t most_problems_told = 12;
constexpr std::size_t longest_image = 400;

/// They start the command that follows their own arguments. So does any Python.
constexpr const char* launchers =
    "env exec sudo nohup time timeout setsid stdbuf numactl taskset nice srun tini uv uvx poetry "
    "pixi conda micromamba then else do";
constexpr const char* container_tools = "docker podman nerdctl";
/// Of `docker run`: those whose value may look like an image.
constexpr const char* naming_flags =
    "--name -v --volume --network --hostname -h -w --workdir --mount";

bool is_among(const char* names, const std::string& word) {
  return std::ranges::count(split_at(names, ' '), word) > 0;
}

const RuntimeModule* runtime_in_image(const std::string& image) {
  const auto found = std::ranges::find_if(runtimes(), [&](const RuntimeModule& one) {
    return one.flags != nullptr && one.flags().has_image(image);
  });
  return found != runtimes().end() ? &*found : nullptr;
}

std::optional<EngineCommand> engine_at(std::span<const std::string> words,
                                       const Variables& variables) {
  for (const RuntimeModule& runtime : runtimes()) {
    const auto arguments =
        runtime.flags != nullptr ? runtime.flags().arguments_in(words) : std::nullopt;
    if (arguments)
      return EngineCommand{.runtime = &runtime,
                           .invocation = {.arguments = *arguments, .variables = variables},
                           .program = words[0]};
  }
  return std::nullopt;
}

/// What follows `docker`. Its options end at an image that we know, or at an engine's program.
Container container_of(std::span<const std::string> words, const Variables& shell) {
  Container container;
  for (std::size_t i = 1; i < words.size(); ++i) {
    const std::string& word = words[i];
    const bool is_image = word.find('=') == std::string::npos &&
                          !is_among(naming_flags, words[i - 1]) &&
                          runtime_in_image(word) != nullptr;
    if (is_image || (words[i - 1] != "--entrypoint" && !is_among(naming_flags, words[i - 1]) &&
                     engine_at(words.subspan(i), {}))) {
      container.image = is_image ? word : "";
      container.arguments.assign(words.begin() + static_cast<std::ptrdiff_t>(is_image ? i + 1 : i),
                                 words.end());
      break;
    }
    const std::size_t equals = word.starts_with("--") ? word.find('=') : std::string::npos;
    const std::string flag = word.substr(0, equals);
    const std::string value = equals != std::string::npos ? word.substr(equals + 1)
                              : i + 1 < words.size()      ? words[i + 1]
                                                          : "";
    if ((flag == "-e" || flag == "--env") && !assign(value, container.variables) &&
        shell.contains(value))
      container.variables[value] = shell.at(value);
    if (flag == "--env-file") warn_of_unread_variables("the container");
    if (flag == "--entrypoint") container.entry_point = {value};
    if (flag == "--gpus" && value.find("device=") != std::string::npos)
      container.cards = std::ssize(split_at(value, ','));
    if (flag == "--gpus" && !value.empty() && std::isdigit(value[0]) != 0)
      container.cards = parse_count(value, flag);
  }
  return container;
}

/// One simple command. What it assigns or exports stays in `variables`.
std::optional<EngineCommand> engine_in_words(std::span<const std::string> words,
                                             Variables& variables, int depth);

/// The first command of a shell's script that starts an engine.
std::optional<EngineCommand> engine_in_script(const std::string& script, Variables variables,
                                              int depth) {
  std::optional<EngineCommand> engine;
  for_each_command(script, variables, [&](const Words& words) {
    return (engine = engine_in_words(words, variables, depth)).has_value();
  });
  return engine;
}

std::optional<EngineCommand> engine_in_container(const Container& container, int depth) {
  const RuntimeModule* built_in = runtime_in_image(container.image);
  Words words = container.entry_point.value_or(Words());
  words.insert(words.end(), container.arguments.begin(), container.arguments.end());
  Variables variables = container.variables;
  std::optional<EngineCommand> engine = engine_in_words(words, variables, depth);
  if (!engine && built_in != nullptr && !container.entry_point)
    engine = {built_in, {.arguments = words, .variables = container.variables}};
  if (!engine) return engine;

  static const std::regex release(R"(:v(\d+\.\d+(?:\.\d+)?)|-(b\d+)$)");
  const std::string image =
      container.image.substr(0, std::min(longest_image, container.image.find('@')));
  if (std::smatch found; engine->runtime == built_in && std::regex_search(image, found, release))
    engine->version = found[1].str() + found[2].str();
  if (!engine->cards) engine->cards = container.cards;
  const Variables& seen = engine->invocation.variables;
  if (const auto listed = seen.find("CUDA_VISIBLE_DEVICES");
      listed != seen.end() && listed->second.find('$') == std::string::npos) {
    engine->cards =
        std::min(engine->cards.value_or(INT64_MAX), std::ssize(split_at(listed->second, ',')));
    engine->has_slice = listed->second.starts_with("MIG-");
  }
  return engine;
}

std::optional<EngineCommand> engine_in_words(std::span<const std::string> words,
                                             Variables& variables, int depth) {
  constexpr int most_nested_commands = 8;
  bool is_launched = false;
  for (; !words.empty() && depth < most_nested_commands; words = words.subspan(1)) {
    if (assign(words[0], variables) || words[0] == "export") continue;
    if (auto engine = engine_at(words, variables)) return engine;
    const std::string program = std::filesystem::path(words[0]).filename();
    if (is_among(container_tools, program))
      return engine_in_container(container_of(words, variables), depth + 1);
    // As sh -c or bash -lc.
    const auto flag = std::ranges::find_if(words, [](const std::string& word) {
      return word.starts_with('-') && !word.starts_with("--") && word.ends_with('c');
    });
    if (is_among("sh bash dash zsh", program) && words.end() - flag > 1)
      return engine_in_script(flag[1], variables, depth + 1);
    is_launched = is_launched || is_among(launchers, program) || program.starts_with("python");
    if (!is_launched) break;
  }
  return std::nullopt;
}

std::string config_text(const EngineCommand& command, const std::filesystem::path& path) {
  const auto found = command.files.find(path.filename());
  return found != command.files.end() ? found->second : read_text(path, largest_manifest_bytes);
}

}  // namespace

void warn_of_unread_variables(const std::string& user) {
  notice(
      "WARNING: " + user +
      " takes variables from a file that is not read. memprof assumes that they change no memory.");
}

std::string known_programs() {
  Words programs;
  for (const RuntimeModule& runtime : runtimes()) {
    if (runtime.flags != nullptr) programs.push_back("`" + runtime.flags().write({}) + "`");
  }
  return joined(programs, " or ");
}

std::optional<EngineCommand> engine_in(const Container& container) {
  return engine_in_container(container, 0);
}

EngineCommand read_command(const Words& words) {
  const auto engine =
      engine_in({.entry_point = words.size() == 1 ? Words{"sh", "-c", words[0]} : words,
                 .variables = own_variables()});
  if (engine) return *engine;
  throw InputError("the command after -- must start " + known_programs() +
                   " for CUDA; `memprof exec` runs any other");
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
  const std::int64_t machines =
      std::max<std::int64_t>(1, counted_setting(deployment.options, "nnodes").value_or(1));
  const std::int64_t needed = counted_setting(deployment.options, "data-parallel-size-local")
                                  .value_or(deployment.options.dp) *
                              deployment.options.tp * deployment.options.pp / machines;
  if (command.cards && *command.cards < needed) {
    throw InputError(fmt::format(
        "the command needs {} GPUs, and is given {}; for several machines, it needs --nnodes",
        needed, *command.cards));
  }
  // A server with no --tp spreads over all the cards that it sees.
  for (const std::string& machine : request.gpus) {
    const std::vector<std::string> cards = split_at(machine, '+');
    if (!command.cards || is_taken({"--tp"}, runtime.takes) || *command.cards == std::ssize(cards))
      continue;
    throw InputError(fmt::format(
        "the server is given {}, and --gpu names {}; name the ones that it gets, as A+B",
        counted(*command.cards, "GPU"), cards.size()));
  }
  if (command.has_slice && !request.gpu_memory_bytes)
    throw InputError(
        "the server is given a part of a card; add --gpu-memory with that part's size");
  if (!reading.unknown_variables.empty())
    notice("WARNING: memprof assumes that these variables change no memory: " +
           joined(reading.unknown_variables));
  request.model = deployment.model + (deployment.file ? ":" + *deployment.file : "");
  request.revision = deployment.revision;
  request.program = command.program;
  request.arguments = reading.arguments;
  options = deployment.options;
}

}  // namespace memprof::cli

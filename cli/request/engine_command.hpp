// An engine's command as people have it: typed, in a script, or in a container's description.
// Nothing in it is run.
#pragma once

#include "cli/request/shell.hpp"
#include "models/runtimes/runtime.hpp"

namespace memprof::cli {

struct EngineCommand {
  const RuntimeModule* runtime = nullptr;
  Invocation invocation;
  /// From its image's tag.
  std::optional<std::string> version;
  /// The GPUs that it is given, where that is stated.
  std::optional<std::int64_t> cards;
  /// Whether it gets only a part of a card.
  bool has_slice = false;
  /// The texts of files that come with it, by their names without a folder.
  Variables files;
  /// As it was typed.
  std::string program;
};

/// What a container runs. With no entry point, that is its image's.
struct Container {
  std::string image;
  std::optional<Words> entry_point;
  Words arguments;
  Variables variables;
  std::optional<std::int64_t> cards;
};
/// Unset if it starts no engine that memprof knows. Throws InputError.
std::optional<EngineCommand> engine_in(const Container& container);

/// `words` may start with variables, a launcher or `docker run`, or be one whole line. Without a
/// container, this process's variables count too. Throws InputError.
EngineCommand read_command(const Words& words);

/// For a file that may set variables, and is not read.
void warn_of_unread_variables(const std::string& user);
/// For a message, as "`vllm serve` or `llama-server`".
std::string known_programs();

/// Sets the request's model, options and arguments. Throws InputError, naming each flag that the
/// engine does not have or that memprof does not model.
void apply_command(const EngineCommand& command, bool has_runtime, Request& request);

}  // namespace memprof::cli

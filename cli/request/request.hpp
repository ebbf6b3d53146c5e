// From flags, as the command line or `serve` was given them, to a question's request.
#pragma once

#include "cli/net/hub/repository.hpp"
#include "cli/request/engine_command.hpp"
#include "models/questions/largest.hpp"

namespace memprof::cli {

using Flag = std::optional<std::string>;

struct RequestFlags {
  /// By each flag's first name, as "--gpu".
  std::map<std::string, Flag> values;
  std::vector<std::string> input_shapes;
  /// In place of --model and the settings. Flags that are given too count over it.
  std::optional<EngineCommand> command;
  hub::Asker asker = hub::Asker::owner;
  /// If not, the model is a preset or is on the hub.
  bool opens_paths = true;
  /// A config that `serve` was sent. --model is then only its name.
  Flag own_file;

  Flag operator[](const std::string& flag) const {
    return values.contains(flag) ? values.at(flag) : std::nullopt;
  }
};

/// The value of --ram. RAM is sold in GB that are GiB. Throws InputError.
std::optional<std::int64_t> read_ram(const Flag& size);

/// Each fetches a hub model; its weights only once the rest has proved sound. They throw
/// InputError, or RunError where the hub is at fault.
/// If `files` is given, a repository that names no quantisation fills it with all of its models.
Request make_request(const RequestFlags& flags,
                     std::vector<std::vector<RemoteGguf>>* files = nullptr);
FitRequest make_fit_request(RequestFlags flags);
/// Takes --tp out of `flags`.
std::vector<std::int64_t> take_degrees(RequestFlags& flags);

}  // namespace memprof::cli

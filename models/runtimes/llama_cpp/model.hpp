// A GGUF model under llama-server, which memprof, a command or Ollama starts.
#pragma once

#include "models/runtimes/llama_cpp/source.hpp"
#include "models/runtimes/options.hpp"

namespace memprof::llama_cpp {

/// common_params' defaults: -ub, and -b, to which that is cut.
inline constexpr std::int64_t usual_ubatch = 512;
inline constexpr std::int64_t usual_logical_batch = 2048;
/// The server makes two near the end of each prompt.
inline constexpr std::int64_t least_checkpoints = 2;

const FlagTable& flag_table();

class Model : public LoadedModel {
 public:
  explicit Model(const Request& asked);

  Target start(const DeviceChoice& device, const JobCallbacks& callbacks) const override;
  std::vector<Change> changes(const Run& baseline) const override;
  Change unplaced() const override;
  std::vector<Change> placements(const Run& whole, double margin) const override;

  bool is_ollama() const;

  GgufSource source;
  /// Whether the server chooses the context, as no load was stated.
  bool has_open_context = false;
  /// Unset if that is no limit.
  std::optional<std::int64_t> ram_bytes;

 private:
  /// llama-server's settings for the workload.
  RunnerOptions server_options(const Workload& workload, const Gpu& machine) const;
  Start ask(Library& library, const RunnerOptions& options, std::int64_t users) const;
  Outcome size(Library& library, const Gpu& machine, Workload workload, const Trial& trial,
               const std::function<bool()>& should_stop) const;
};

/// Adds the settings that Ollama would give its llama-server.
void add_ollama_settings(const Model& model, const Workload& workload, const Gpu& machine,
                         RunnerOptions& options);
/// How to have Ollama start so.
std::string ollama_remark(const Workload& workload, const Start& start, std::int64_t all_layers);

/// Gives a run its memory and placement, and its verdict on cards that keep `margin` free.
void judge_start(Run& run, const Start& start, const Model& model, const Gpu& machine,
                 double margin);
/// Returns the users that the server holds at once, and fails a run that has more.
std::int64_t judge_users(Run& run, const Start& start);
void add_caveats(Run& run, const Start& start, const Request& request);
/// Starts the user's own llama-server above virtual cards. Its Start has no work, and has an error
/// if memory ran out. Throws InputError or Stopped.
Start start_installed(const Model& model, const Deployment& deployment, const Gpu& machine,
                      std::string& version, const std::function<bool()>& should_stop);

}  // namespace memprof::llama_cpp

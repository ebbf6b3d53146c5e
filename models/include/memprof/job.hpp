// Profiles a model as `memprof run` does.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "memprof/export.hpp"
#include "memprof/profile.hpp"

namespace memprof {

/// What builds and runs the model.
enum class EngineChoice : std::uint8_t {
  automatic,  ///< The built-in one where it knows the model, and else the installed one.
  builtin,
  installed,  ///< The Transformers of a Python on the worker's machine.
};

/// A GGUF file that is not on this machine.
struct RemoteGguf {
  std::string name;
  std::int64_t bytes = 0;
  /// Its first bytes, to the end of its header or beyond.
  std::string header;
  /// Empty for a part of the model; or else "projector" or "draft".
  std::string role;
};

struct Request {
  /// A preset, a config.json, or a folder that holds one; with `input_shapes`, a TorchScript file.
  /// For llama.cpp, a GGUF file or a model in Ollama's store.
  std::string model;
  /// Empty means the checkpoint's own.
  std::vector<Dtype> dtypes;
  /// Empty means up to six, to the model's limit or 32k.
  std::vector<std::int64_t> contexts;
  std::vector<std::int64_t> batches = {1};
  std::int64_t new_tokens = 32;
  /// Virtual GPUs, by catalogue key.
  std::vector<std::string> gpus;
  /// Replaces the virtual GPUs' capacity.
  std::optional<std::int64_t> gpu_memory_bytes;
  /// "cpu", "cuda" or "cuda:N". With neither this nor `gpus`: the first CUDA device, or else a
  /// virtual T4.
  std::string device;
  Weights weights = Weights::synthetic;
  /// Timed passes on a real device. With 0 nothing is timed.
  std::int64_t repeats = 10;
  RunnerOptions options;
  /// The token ids to measure quality over. Empty means tokens that the model generates.
  std::vector<std::int64_t> quality_tokens;
  /// What the profile calls the model, if not by `model`.
  std::string model_name;
  /// One for each argument of a TorchScript model's forward, as "8x512:int64". Such a model is run
  /// as it was saved, so the fields that describe a generation do not apply.
  std::vector<std::string> input_shapes;
  /// Whether to try changes on the most demanding run of the first dtype, and rank them.
  bool advice = true;
  /// The words of a command that starts each worker, such as {"srun", "--gres=gpu:1"}.
  std::vector<std::string> launcher;
  /// Workers at once. Timed runs on one device never overlap.
  std::int64_t jobs = 1;
  /// An earlier profile of this request. Its runs are kept, and only the others are made.
  std::optional<Profile> resume;
  EngineChoice engine = EngineChoice::automatic;
  /// For the installed engine. Empty means $MEMPROF_PYTHON, or else the python3 on the PATH.
  std::string python;
  /// A profile that was timed on a real GPU. Predictions take the host's speed from it.
  std::optional<Profile> calibration;
  /// If there are any, `model` is the name of one of them, and no file is opened.
  std::vector<RemoteGguf> remote_files;
  /// Lets a long job on virtual GPUs start more workers, as far as this machine has cores.
  bool use_spare_cores = false;
  /// A hub model's, for the commands that advice gives.
  std::optional<std::string> revision;
  /// The engine's own arguments, where they made this request. Advice gives them back corrected.
  std::vector<std::string> arguments;
  /// The engine's program in that command. Empty means the one on the PATH.
  std::string program;
  /// For llama.cpp: the machine's RAM, and its peak rate. Unset means no limit, and a usual rate.
  std::optional<std::int64_t> ram_bytes;
  std::optional<double> ram_gb_per_s;
  /// Where the config of the draft model that the settings name is. Empty means under that name.
  std::string draft;
};

struct Progress {
  std::int64_t finished_runs = 0;
  std::int64_t total_runs = 0;
  /// The run in hand, and what it is doing.
  std::string run;
  std::string step;
};

/// Each is optional, and is called on the thread that called profile_model.
struct JobCallbacks {
  std::function<void(const Progress&)> on_progress;
  /// The profile so far, each time it grows.
  std::function<void(const Profile&)> on_update;
  /// Polled ten times a second. After true, the job returns the runs that it has finished.
  std::function<bool()> should_stop;
  /// Something that a person should hear of and that changes no figure, as a launcher's banner.
  std::function<void(const std::string&)> on_notice;
};

/// Runs every device x dtype x context x batch, in worker processes. A run that fails or is out of
/// memory is a Run with that status. Throws InputError for a bad request, and RunError when no
/// worker can start. If some runs have finished by then, it returns those, with `missing_runs` and
/// a note of the cause.
MEMPROF_API Profile profile_model(const Request& request, const JobCallbacks& callbacks = {});

}  // namespace memprof

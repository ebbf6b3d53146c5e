// What the job and a worker say to each other: one JSON object a line.
//
// The job sends a Greeting, which the worker answers with `ready` or `refused`. Then it sends
// Tasks, each answered with any number of `step`s and one `run`, or `refused`.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "memprof/profile.hpp"

namespace memprof {

inline constexpr const char* virtual_device = "virtual";

/// A worker clears these, so that a workload's options alone decide what LibTorch allocates.
inline constexpr std::array allocator_variables = {
    "PYTORCH_CUDA_ALLOC_CONF",          "PYTORCH_ALLOC_CONF",      "PYTORCH_HIP_ALLOC_CONF",
    "PYTORCH_NO_CUDA_MEMORY_CACHING",   "CUBLAS_WORKSPACE_CONFIG", "CUBLASLT_WORKSPACE_SIZE",
    "TORCH_CUBLASLT_UNIFIED_WORKSPACE", "DISABLE_ADDMM_CUDA_LT",   "TORCH_BLAS_PREFER_CUBLASLT"};

/// The installed engine's Python: the one that was chosen, or else the environment's.
std::string python_of(const std::string& chosen);

struct Greeting {
  std::string version;
  /// "cpu", "cuda:N", or virtual_device.
  std::string device;
  /// For a virtual device: the value of virtual_gpu::card_variable.
  std::string card;
  /// Set for the installed engine. Empty means the worker's own choice.
  std::optional<std::string> python;
};

/// A model that generates text.
struct DecoderModel {
  /// The text of config.json.
  std::string config;
  /// Of the safetensors. Unset for synthetic weights.
  std::optional<std::string> folder;
  std::vector<std::int64_t> quality_tokens;
};

/// A TorchScript file and its inputs.
struct Script {
  std::string file;
  std::vector<std::string> input_shapes;
};

struct Task {
  /// Each reply to it has the same.
  std::int64_t number = 0;
  std::variant<DecoderModel, Script> model;
  Workload workload;
  std::int64_t repeats = 0;
  /// For a virtual device: its capacity during this run.
  std::optional<std::int64_t> capacity_bytes;
  /// Not sent. Tests turn it off, for the run that the replay must equal.
  bool replays_layers = true;
};

struct Ready {
  Device device;
  std::string libtorch;
  std::string cuda;
  /// Tells one real device from every other, on any machine.
  std::string identity;
  /// For a virtual twin, since a runtime may choose by it.
  double bandwidth_gb_per_s = 0;
};

struct Counts {
  std::int64_t parameters = 0;
  std::optional<std::int64_t> vision_parameters;
};

struct Reply {
  std::optional<Ready> ready;
  std::optional<std::string> refused;
  /// Whether the refusal is the user's to fix, as a limit that is too low.
  bool bad_input = false;
  std::optional<std::string> step;
  std::optional<Run> run;
  /// With a run, where the job cannot count them.
  std::optional<Counts> counts;
  /// With a run: its Task's number.
  std::optional<std::int64_t> task;
  std::string version = MEMPROF_VERSION;
};

/// How every Reply begins, which tells it from whatever a launcher prints.
inline constexpr std::string_view reply_start = R"({"memprof":)";

/// With its newline.
template <class Message>
std::string encode(const Message& message);

/// Throws InputError.
template <class Message>
Message decode(std::string_view line);

}  // namespace memprof

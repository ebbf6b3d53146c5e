// Checks a Request, and spells out the runs that it asks for.
#pragma once

#include <string>
#include <vector>

#include "hardware/devices.hpp"
#include "memprof/job.hpp"
#include "models/formats/source.hpp"
#include "models/job/prediction.hpp"
#include "models/job/protocol.hpp"

namespace memprof {

inline constexpr std::int64_t most_batch = 65536;
inline constexpr std::int64_t most_runs = 1000;
inline constexpr std::int64_t most_repeats = 10000;
inline constexpr std::int64_t most_quality_tokens = 2048;

/// A workload's runtime_version until the installed engine has said which it has.
inline constexpr const char* any_version = "installed";

struct Plan {
  std::string model_name;
  std::variant<ModelSource, Script> model;
  /// With none, the job chooses.
  std::vector<DeviceChoice> devices;
  /// For each device: by dtype, then batch, then rising context.
  std::vector<Workload> workloads;
  std::vector<std::string> notes;
  bool installed = false;
  Predictor predictor;
  /// Its runtime's trait. Such a job has no workers, and no change to try would free any memory.
  bool sizes_pool = false;

  /// Null for a TorchScript model.
  const ModelSpec* spec() const {
    const auto* source = std::get_if<ModelSource>(&model);
    return source != nullptr ? &source->spec : nullptr;
  }
  /// As ModelInfo's.
  std::optional<std::string> stored_as() const {
    const ModelSpec* model_spec = spec();
    if (model_spec == nullptr || !model_spec->stored || model_spec->stored->kind.empty())
      return std::nullopt;
    return model_spec->stored->kind;
  }
  std::int64_t runs() const {
    return std::ssize(workloads) * std::max<std::int64_t>(1, std::ssize(devices));
  }
};

/// Checks what does not depend on the model. Throws InputError.
void check_request(const Request& request);

/// Checks that the model can run in this dtype and over this many GPUs. Throws InputError.
void check_workload(const ModelSpec& model, const Workload& workload, bool on_virtual_gpu);

/// Throws InputError.
Plan make_plan(const Request& request);

/// Up to six, doubling up to the model's limit or 32k, each with room for a prompt.
std::vector<std::int64_t> default_contexts(std::int64_t max_context, std::int64_t new_tokens);

}  // namespace memprof

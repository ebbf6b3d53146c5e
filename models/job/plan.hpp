// Checks a Request, and spells out the runs that it asks for.
#pragma once

#include <string>
#include <vector>

#include "hardware/catalogue.hpp"
#include "memprof/job.hpp"
#include "models/formats/source.hpp"

namespace memprof {

inline constexpr std::int64_t most_batch = 65536;
inline constexpr std::int64_t most_runs = 1000;
inline constexpr std::int64_t most_repeats = 10000;
inline constexpr std::int64_t most_quality_tokens = 2048;

struct Plan {
  ModelSource model;
  /// Either virtual GPUs, or "cpu" or "cuda:N", or neither: then the job chooses.
  std::vector<Gpu> gpus;
  std::string device;
  /// For each device: by dtype, then batch, then rising context.
  std::vector<Workload> workloads;
  std::vector<std::string> notes;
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

// The largest batch or context that each virtual GPU holds.
#pragma once

#include "memprof/job.hpp"
#include "models/job/search.hpp"

namespace memprof {

struct FitRequest {
  /// With contexts, the batch is searched for; without, the context for each batch. With no GPUs,
  /// the whole catalogue.
  Request request;
  /// Tensor-parallel degrees.
  std::vector<std::int64_t> degrees = {1};
  /// The share of each card that is kept free.
  double margin = 0.05;
};

struct FitResult {
  std::string gpu;
  /// The card less its margin.
  std::int64_t capacity_bytes = 0;
  /// As it was given to the search.
  Workload workload;
  Found found;
  /// Why there is no answer, if a run failed for another reason than memory.
  std::optional<std::string> error;
  /// Why nothing fits, where the runtime says.
  std::optional<std::string> refusal;
  /// Whether it was a GGUF model's layers that were searched for.
  bool counts_layers = false;
  /// False where the runtime has no 8-bit KV cache for this model on this card.
  bool takes_narrow_cache = true;
};

struct Fit {
  std::string model;
  Axis axis = Axis::context;
  double margin = 0;
  std::vector<std::string> notes;
  std::vector<FitResult> results;
  bool installed = false;
  /// For a GGUF model: the --gpu-layers that puts all of it on the card.
  std::optional<std::int64_t> all_layers;
  /// As ModelInfo's.
  std::optional<std::string> stored_as;
};

/// None for a runtime that keeps a margin of its own.
double usual_margin(const RunnerOptions& options);

/// With spare cores, any thread may call should_stop. Once stopped, it returns the answers that it
/// has. Throws InputError or RunError.
Fit find_fit(const FitRequest& request, const JobCallbacks& callbacks);

}  // namespace memprof

// The largest batch or context that each virtual GPU holds.
#pragma once

#include "models/questions/sizer.hpp"

namespace memprof {

struct FitRequest {
  /// With contexts, the batch is searched for; without, the context for each batch. With no GPUs,
  /// the whole catalogue.
  Request request;
  /// Tensor-parallel degrees. With none, the request's.
  std::vector<std::int64_t> degrees;
  /// The share of each card that is kept free. Unset means usual_margin.
  std::optional<double> margin;
  /// A repository's GGUF models, to be ranked in place of the request's own.
  std::vector<std::vector<RemoteGguf>> files;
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
  /// Whether it was the placement that was searched for, at a fixed context.
  bool is_placed = false;
  /// Where layers may stay on the host: the longest context at which none needs to.
  std::optional<std::int64_t> longest_context;
  /// Where files are ranked.
  std::string file;
  std::int64_t file_bytes = 0;
  /// False where the runtime has no 8-bit KV cache for this model on this card.
  bool takes_narrow_cache = true;
  /// How to start the engine at the answer, if it has a command line.
  std::optional<Deployment> deployment;
  std::string command;
};

struct Fit {
  std::string model;
  Axis axis = Axis::context;
  /// Whether the context is given, and the placement is searched for.
  bool seeks_placement = false;
  double margin = 0;
  std::vector<std::string> notes;
  std::vector<FitResult> results;
  bool installed = false;
  /// As LoadedModel's.
  std::optional<std::int64_t> all_layers;
  /// As ModelInfo's.
  std::optional<std::string> stored_as;
};

inline std::optional<Workload> answer_of(const FitResult& result) {
  return result.found.run ? result.found.run->workload : std::nullopt;
}

/// None for a runtime that keeps a margin of its own.
double usual_margin(const RuntimeModule& runtime);

/// Whether it names cards, or stands for those of this machine.
bool has_machine(const Request& request);

/// With spare cores, any thread may call should_stop. Once stopped, it returns the answers that it
/// has. Throws InputError or RunError.
Fit find_fit(const FitRequest& request, const JobCallbacks& callbacks);

}  // namespace memprof

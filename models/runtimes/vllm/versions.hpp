// How vLLM's releases differ. In versions.json, each row changes the one before it, and stands for
// the releases up to the next.
#pragma once

#include "models/architecture/model_spec.hpp"

namespace memprof::vllm {

struct Version {
  std::string name;
  /// CacheConfig's defaults: its share of the card, and the tokens of a page.
  double utilization = 0;
  std::int64_t block_tokens = 0;
  /// The steps whose tokens a window must hold besides its own.
  std::int64_t steps_in_flight = 0;
  /// The families that get Model Runner V2, or "dense" or "all". It counts each sequence's tokens
  /// on the card, and samples in less memory.
  std::vector<std::string> runner_v2;
  /// Whether it sets memory aside for its graphs: "never", "runner_v1" or "always".
  std::string estimates_graphs;
  /// It sizes its pool after its warm-up and its graphs, and not from a profiling pass before them.
  bool measures_after_warm_up = false;
  /// Whether the peak of compiling always comes out of the pool of a first start.
  bool counts_compiling = false;
  /// Whether a recurrent model has the prefix cache by default.
  bool caches_recurrent_prefixes = false;
  /// Whether it refuses to capture a recurrent model's decode without a block for each sequence.
  bool needs_state_blocks = false;
  /// Whether cards of 160 GiB have a larger step.
  bool has_largest_cards = false;
  /// Whether unquantised experts get CuTe DSL's kernels on Hopper.
  bool has_cute_experts = false;
  /// Whether its sampler sorts all the logits on Turing, where it has no kernel for the top k.
  bool sorts_on_turing = false;
  /// The chunks of a prompt's logits that its warm-up holds at once.
  std::int64_t logprobs_chunks = 0;
  /// The families that it runs with Transformers' layers, which only compiling fuses.
  std::vector<std::string> transformers_layers;
  /// For every family.
  bool has_runner_v2 = false;

  bool takes_runner_v2(const ModelSpec& model) const;
  bool sets_graphs_aside(const ModelSpec& model) const;
};

/// The newest first.
const std::vector<Version>& versions();
const Version& version_of(const RunnerOptions& options);

/// The first whose ModelRegistry has that model_type. Empty if that is 0.7 or earlier.
std::string first_release_with(std::string family);

}  // namespace memprof::vllm

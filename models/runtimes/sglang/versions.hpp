// How SGLang's releases differ. In versions.json, each row changes the one before it, and stands
// for the releases from its "name" to its "until".
#pragma once

#include <vector>

#include "memprof/workload.hpp"

namespace memprof::sglang {

/// The defaults of handle_gpu_memory_settings for the cards of one size.
struct Tier {
  /// 0 has no limit.
  std::int64_t below_gib = 0;
  std::int64_t step_tokens = 0;
  /// The largest decode graph, and the same where many GPUs share the model.
  std::int64_t graph_requests = 0;
  std::int64_t wide_graph_requests = 0;
};

struct Version {
  std::string name;
  std::vector<Tier> tiers;
  /// Whether --max-running-requests sets the largest decode graph: "never", "down" or "always".
  std::string graphs_follow_requests;
  /// By default: "none"; "piecewise", which images, adapters and DP attention rule out; or
  /// "breakable".
  std::string prefill_graphs;
  /// The largest prefill graph with latent attention.
  std::int64_t latent_graph_tokens = 0;
  /// What the default fraction leaves for a draft that is loaded after the pool is sized.
  std::int64_t draft_reserve_mib = 0;
  bool loads_draft_first = false;
  /// Whether, with no prefix cache, the windows' pool is only what its requests need.
  bool caps_windows = false;
  /// Whether the default for recurrent states is extra_buffer.
  bool tracks_states = false;
  /// Whether the caches for images come out of the pool, and whether Qwen3-VL on Hopper passes its
  /// features through the card.
  bool reserves_for_images = false;
  bool shares_image_features = false;
  /// Whether it has flags for each phase's graphs, and --attn-dp-size.
  bool names_phases = false;
  bool has_attn_dp_size = false;
};

/// The newest first.
const std::vector<Version>& versions();
const Version& version_of(const RunnerOptions& options);

}  // namespace memprof::sglang

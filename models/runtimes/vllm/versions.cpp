#include "models/runtimes/vllm/versions.hpp"

#include <nlohmann/json.hpp>

#include "models/runtimes/runtime.hpp"

namespace memprof::vllm {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Version, name, utilization, block_tokens, steps_in_flight,
                                   runner_v2, estimates_graphs, measures_after_warm_up,
                                   counts_compiling, caches_recurrent_prefixes, has_largest_cards,
                                   needs_state_blocks, has_cute_experts, sorts_on_turing,
                                   logprobs_chunks, transformers_layers)

// VllmConfig._is_default_v2_model_runner_model.
bool Version::takes_runner_v2(const ModelSpec& model) const {
  const bool is_dense = !has_experts(model) && !has_mixer<LinearAttentionSpec>(model);
  return has_runner_v2 || std::ranges::any_of(runner_v2, [&](const std::string& family) {
           return family == model.architecture || (family == "dense" && is_dense);
         });
}

bool Version::sets_graphs_aside(const ModelSpec& model) const {
  return estimates_graphs == "always" || (estimates_graphs != "never" && !takes_runner_v2(model));
}

const std::vector<Version>& versions() {
  static const std::vector<Version> all = [] {
    std::vector<Version> list;
    Json row = Json::object();
    for (const Json& changes : parse_json(
#include "embedded/versions.json.inc"
             )) {
      row.update(changes);
      Version& version = *list.insert(list.begin(), row.get<Version>());
      version.has_runner_v2 = std::ranges::count(version.runner_v2, "all") > 0;
    }
    return list;
  }();
  return all;
}

const Version& version_of(const RunnerOptions& options) {
  return versions().at(version_index(options));
}

std::string first_release_with(std::string family) {
  static const Json releases = parse_json(
#include "embedded/first_releases.json.inc"
  );
  if (family.ends_with("_text")) family.erase(family.rfind('_'));
  for (const auto& [release, families] : releases.items()) {
    if (std::ranges::count(families, Json(family)) > 0) return release;
  }
  return "";
}

}  // namespace memprof::vllm

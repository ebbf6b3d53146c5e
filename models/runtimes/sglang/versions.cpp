#include "models/runtimes/sglang/versions.hpp"

#include <nlohmann/json.hpp>

#include "models/runtimes/runtime.hpp"

namespace memprof::sglang {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Tier, below_gib, step_tokens, graph_requests,
                                   wide_graph_requests)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Version, name, tiers, graphs_follow_requests, prefill_graphs,
                                   latent_graph_tokens, draft_reserve_mib, loads_draft_first,
                                   caps_windows, tracks_states, reserves_for_images,
                                   shares_image_features, names_phases, has_attn_dp_size)

const std::vector<Version>& versions() {
  static const std::vector<Version> all = [] {
    std::vector<Version> list;
    Json row = Json::object();
    for (const Json& changes : parse_json(
#include "embedded/versions.json.inc"
             )) {
      row.update(changes);
      auto version = row.get<Version>();
      // Its releases differ in their third number, which version_order does not see.
      const std::string first = version.name;
      const std::string last = changes.value("until", first);
      const std::size_t stem = first.rfind('.') + 1;
      for (int n = std::stoi(first.substr(stem)); n <= std::stoi(last.substr(stem)); ++n) {
        version.name = first.substr(0, stem) + std::to_string(n);
        list.insert(list.begin(), version);
      }
    }
    return list;
  }();
  return all;
}

const Version& version_of(const RunnerOptions& options) {
  return versions().at(version_index(options));
}

}  // namespace memprof::sglang

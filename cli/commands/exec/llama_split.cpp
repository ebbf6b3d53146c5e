#include "cli/commands/exec/llama_split.hpp"

#include "base/text.hpp"
#include "base/units.hpp"
#include "cli/top/formats/load_log.hpp"
#include "profile/finalise.hpp"
#include "profile/roles.hpp"

namespace memprof::cli {

void split_by_llama_log(Profile& profile, const std::string& log) {
  top::LoadLog loads;
  for (const std::string& line : split_at(log, '\n')) loads.add(line);
  for (Run& run : profile.runs) {
    Memory& m = run.memory;
    if (!m.peak_bytes || run.engine || m.at_peak || run.status != Status::ok) continue;
    Split split;
    for (const top::Figure& figure :
         loads.figures("CUDA" + std::to_string(run.device.index.value_or(0)))) {
      Category category = Category::weights;
      if (figure.bucket == top::Bucket::kv_cache) category = Category::kv_cache;
      if (figure.bucket == top::Bucket::compute) category = Category::activations;
      split[category] += figure.bytes;
    }
    // The log rounds each size. A larger excess means that it tells of another process.
    const std::int64_t rest = m.peak_bytes.value_or(0) - split.total();
    if (split[Category::weights] < mib || rest < -mib) {
      if (!log.empty())
        run.notes.emplace_back(
            "There is no split, since llama.cpp logged no sizes for this card; they need -lv 4.");
      continue;
    }
    split[rest < 0 ? Category::weights : Category::other] += rest;
    m.at_peak = split;
    m.roles_at_peak = roles_within(split, {});
    m.weights_bytes = split[Category::weights];
    m.kv_cache_bytes = split[Category::kv_cache];
    m.activations_bytes = split[Category::activations];
    run.notes.emplace_back(
        "The split is from llama.cpp's own log, with its compute buffer as "
        "activations.");
    finalise(run);
  }
}

}  // namespace memprof::cli

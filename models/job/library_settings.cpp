#include "models/job/library_settings.hpp"

#include "models/runtimes/traits.hpp"
#include "models/runtimes/vllm_weights.hpp"

namespace memprof {
namespace {

/// Null where the usual setting works.
const char* obstacle(const ModelSpec& model, const Change& change) {
  if (change.harm == Harm::int8_weights || change.harm == Harm::int4_weights) {
    if (model.stored) return "no setting for a quantised checkpoint; load one that has fewer bits";
    if (has_experts(model)) return "no setting converts fused experts; load a quantised checkpoint";
  }
  if (change.harm == Harm::int8_cache &&
      (sliding_window(model) || has_mixer<LinearAttentionSpec>(model)))
    return "no setting, since its quantised cache needs full attention in every layer";
  if (change.flags[1] == "fused" && attention_used(model, {}) == Attention::eager)
    return "no setting, since this model's attention is eager there";
  return nullptr;
}

}  // namespace

std::vector<Change> suited_to(const ModelSpec& model, const Device& device,
                              std::vector<Change> changes) {
  for (Change& change : changes) {
    if (change.harm == Harm::fp16 && overflows_in_fp16(model)) {
      change.action += ", in which this family overflows";
      change.vllm = "it refuses that";
      change.harm = Harm::overflow;
    }
    if (change.harm == Harm::int8_cache && device.compute_capability &&
        !why_no_fp8_cache(model, {.runtime = Runtime::vllm}, *device.compute_capability).empty())
      change.vllm = "no setting on this card";
    if (const char* instead = obstacle(model, change)) change.transformers = instead;
  }
  return changes;
}

}  // namespace memprof

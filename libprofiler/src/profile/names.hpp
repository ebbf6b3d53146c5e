// How each enumeration is spelled in profiles and on the command line.
#pragma once

#include <map>
#include "base/names.hpp"
#include "memprof/profile.hpp"
#include "profile/findings.hpp"

namespace memprof {

// In the order of the enumerators.
constexpr auto spellings(Category) {
  return std::array{"weights", "kv_cache", "activations", "workspace", "other"};
}
constexpr auto spellings(Role) {
  return std::array{"weights",           "kv_cache",        "activations",
                    "workspace",         "other",           "trainable_weights",
                    "saved_activations", "logits",          "weight_copies",
                    "gradients",         "optimizer_state", "optimizer_temporaries",
                    "communication"};
}
constexpr auto spellings(Dtype) {
  return std::array{"fp32", "fp16", "bf16", "int8", "int4", "fp8", "stored"};
}
/// PyTorch's names, and vLLM's.
inline std::map<std::string, Dtype> aliases(Dtype) {
  using enum Dtype;
  return {{"float32", fp32},  {"torch.float32", fp32}, {"float", fp32}, {"f32", fp32},
          {"float16", fp16},  {"torch.float16", fp16}, {"half", fp16},  {"f16", fp16},
          {"bfloat16", bf16}, {"torch.bfloat16", bf16}};
}
constexpr auto spellings(KvCache) { return std::array{"dynamic", "static"}; }
constexpr auto spellings(KvDtype) { return std::array{"auto", "int8", "fp8", "q8_0", "q4_0"}; }
inline std::map<std::string, KvDtype> aliases(KvDtype) {
  return {{"fp8_e4m3", KvDtype::fp8}, {"fp8_e5m2", KvDtype::fp8}};
}
constexpr auto spellings(Attention) { return std::array{"fused", "repeat-kv", "eager"}; }
constexpr auto spellings(Logits) { return std::array{"last", "all"}; }
constexpr auto spellings(Allocator) { return std::array{"default", "expandable"}; }
constexpr auto spellings(DeviceKind) { return std::array{"cuda", "virtual", "cpu"}; }
constexpr auto spellings(TimeSource) { return std::array{"measured", "estimated"}; }
constexpr auto spellings(Bound) { return std::array{"memory", "compute", "launch"}; }
constexpr auto spellings(Shortage) { return std::array{"demand", "fragmentation"}; }
constexpr auto spellings(Severity) { return std::array{"warning", "doubt"}; }
constexpr auto spellings(Status) { return std::array{"ok", "out_of_memory", "failed"}; }
constexpr auto spellings(Verdict) { return std::array{"fits", "does_not_fit", "too_close"}; }
constexpr auto spellings(Producer) { return std::array{"run", "library", "exec", "import"}; }
constexpr auto spellings(Goal) { return std::array{"fit", "memory"}; }
constexpr auto spellings(Weights) { return std::array{"synthetic", "real"}; }

}  // namespace memprof

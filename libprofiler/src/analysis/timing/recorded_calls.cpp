#include "analysis/timing/recorded_calls.hpp"

#include "base/json_fields.hpp"
#include "profile/names.hpp"

namespace memprof {
namespace {

constexpr int most_fused_launches = 9;

/// The host calls that go with such an operator, and launch nothing.
double python_around(const std::string& name) {
  // A layer has one or the other.
  if (name == "scaled_dot_product_attention" || name == "softmax") return ops::calls_of_layer;
  // Real values have outliers, which zeros do not.
  if (name == "int8_mixed_scaled_mm") return ops::calls_of_bnb_8bit + ops::calls_of_bnb_outliers;
  if (name == "int8_scaled_mm") return ops::calls_of_bnb_8bit;
  return name.ends_with("_4bit") ? ops::calls_of_bnb_4bit : 0;
}

}  // namespace

void RecordedCalls::add(const Json& calls, const Device& device) {
  const Gpu* gpu = look_up_gpu(device.name);
  if (gpu == nullptr || calls.empty()) return;
  if (!curves_) curves_ = std::make_unique<CardCurves>(curves_of(*gpu));
  for (const Json& call : calls) {
    GpuClock& clock = by_phase_.try_emplace(call.at("phase"), *curves_).first->second;
    if (call.contains("unpriced")) {
      clock.add_unpriced(call["unpriced"]);
      continue;
    }
    ops::Operator op = ops::read_operator(call);
    if (auto* attention = std::get_if<ops::Attention>(&op)) {
      const Json& sdpa = call.at("sdpa");
      attention->kernel = ops::choose_kernel(
          *attention, *gpu, from_json_value<Dtype>(sdpa.at("dtype")), sdpa.at("masked"));
      // A program can turn the fused kernels off.
      if (call.at("launches") > most_fused_launches) attention->kernel = ops::AttentionKernel::math;
    }
    const auto name = call.at("name").get<std::string>();
    clock.add_host_calls(python_around(name) * call.at("times").get<double>());
    clock.add(name, op, call.at("times"), call.at("launches"));
  }
}

void RecordedCalls::describe(std::vector<PhaseResult>& phases) const {
  for (PhaseResult& phase : phases) {
    const auto found = by_phase_.find(phase.name);
    if (found != by_phase_.end()) phase.operators = found->second.summary();
  }
}

}  // namespace memprof

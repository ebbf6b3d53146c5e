#include "analysis/timing/gpu_clock.hpp"

#include <algorithm>
#include <cmath>

namespace memprof {
namespace {

constexpr std::size_t operators_kept = 10;
/// A kernel that C++ launches for an operator, beyond its first, spares Python's part.
constexpr double calls_of_inner_launch = 0.5;

}  // namespace

GpuClock::Total& GpuClock::total_of(std::string_view name) {
  const auto found = by_name_.find(name);
  return found != by_name_.end() ? found->second : by_name_[std::string(name)];
}

void GpuClock::add(std::string_view name, const ops::Operator& op, double times, double launches) {
  if (const auto* attention = std::get_if<ops::Attention>(&op);
      attention != nullptr && attention->kernel == ops::AttentionKernel::math)
    return add_math_attention(name, *attention, times);
  const ops::Demand demand = ops::demand_of(op, gpu());
  const Curve& curve = curves_->by_kind.at(demand.kind);
  // The tables' times of attention are those of all its kernels.
  const double more = std::holds_alternative<ops::Attention>(op) ? 0 : launches - 1;
  const double ms = times * (curve.ms(demand.bytes, demand.flops) + more * curve.latency_ms);
  Total& total = total_of(name);
  total.launches += times * launches;
  total.ms += ms;
  ms_ += ms;
  host_calls_ += times * (demand.host_calls + more * calls_of_inner_launch);
  if (const auto* product = std::get_if<ops::Matmul>(&op)) {
    const bool wide = product->arithmetic == ops::Arithmetic::fp32;
    const double listed = 1e9 * (wide ? gpu().fp32_tflops : gpu().fp16_tflops);
    floor_ms_ += times * std::max(demand.bytes / gpu().bandwidth_gb_per_s / 1e6,
                                  demand.flops / std::max(listed, curve.flops_per_ms));
  }
}

// It widens everything to FP32, repeats the KV heads, and makes the whole matrix of scores.
void GpuClock::add_math_attention(std::string_view name, const ops::Attention& op, double times) {
  const double heads = op.batch * op.heads;
  const double keys = heads * op.keys * op.key_dim;
  const double queries = heads * op.queries * op.key_dim;
  const double scores = heads * op.queries * op.keys;
  const auto pass = [&](double elements, double bytes_each, bool strided, double count) {
    add(name, ops::Pass{elements, elements * bytes_each, strided}, times * count);
  };
  const double calls = host_calls_;
  if (op.cached_bytes < 4 * (op.key_dim + op.value_dim)) {
    pass(queries, 6, true, 2);
    pass(keys * op.kv_heads / op.heads, 6, true, 2);
    pass(scores, 6, false, 1);
  }
  if (op.kv_heads < op.heads) pass(keys, 4 + 4 * op.kv_heads / op.heads, true, 2);
  pass(queries, 8, false, 1);
  pass(keys, 8, false, 1);
  if (op.queries > 1) {
    pass(op.queries * op.keys, 5, true, 5);
    pass(scores, 8, true, 1);
  }
  // The softmax, and its guard against rows with nothing to attend to.
  pass(scores, 8, false, 1);
  pass(scores, 5, false, 1);
  pass(scores, 1, false, 1);
  pass(scores, 8, true, 1);
  pass(1, 4, false, 1);
  const auto fp32 = ops::Arithmetic::fp32;
  add(name, ops::Matmul{op.queries, op.keys, op.key_dim, heads, fp32}, times);
  add(name, ops::Matmul{op.queries, op.value_dim, op.keys, heads, fp32}, times);
  host_calls_ = calls + times * ops::demand_of(op, gpu()).host_calls +
                (host_calls_ - calls) * calls_of_inner_launch;
}

void GpuClock::add(const GpuClock& other, double times) {
  for (const auto& [name, theirs] : other.by_name_) {
    Total& total = total_of(name);
    total.launches += times * theirs.launches;
    total.ms += times * theirs.ms;
  }
  ms_ += times * other.ms_;
  floor_ms_ += times * other.floor_ms_;
  host_calls_ += times * other.host_calls_;
  unpriced_ += times * other.unpriced_;
  add_transfers(times * other.transfer_ms_, times * other.wait_ms_);
}

PhaseOperators GpuClock::summary() const {
  PhaseOperators summary{.launches = std::llround(unpriced_),
                         .unpriced_launches = std::llround(unpriced_),
                         .host_calls = host_calls_,
                         .gpu_ms = ms_,
                         .floor_ms = floor_ms_};
  if (transfer_ms_ > 0) {
    summary.transfer_ms = transfer_ms_;
    summary.wait_ms = wait_ms_;
  }
  for (const auto& [name, total] : by_name_) {
    summary.top.push_back(
        {.name = name, .launches = std::llround(total.launches), .total_ms = total.ms});
    summary.launches += summary.top.back().launches;
  }
  std::ranges::stable_sort(summary.top, std::greater{}, &KernelTime::total_ms);
  summary.top.resize(std::min(summary.top.size(), operators_kept));
  return summary;
}

}  // namespace memprof

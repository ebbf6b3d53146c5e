#include "models/questions/rent/setups.hpp"

#include <bit>

#include "models/footprint/shard.hpp"

namespace memprof {
namespace {

/// Of one server.
constexpr std::int64_t most_gpus = 32;
constexpr std::int64_t most_stages = 4;
constexpr std::int64_t largest_degree = 16;

/// `whole` is `model` without its experts, which need not divide where they are dealt out whole.
void add_layouts(const RentalRequest& asked, const ModelSpec& model, const ModelSpec& whole,
                 Workload workload, std::vector<Workload>& all) {
  RunnerOptions& options = workload.options;
  const Dtype held = model.stored && !is_quantized(workload.dtype) ? Dtype::stored : workload.dtype;
  std::int64_t experts = 0;
  for (const LayerSpec& layer : model.layers)
    experts = layer.experts ? layer.experts->count : experts;
  for (const std::int64_t degree : asked.degrees) {
    check_tp(options.ep ? whole : model, held, options.tp = degree);
    all.push_back(workload);
  }
  if (!asked.degrees.empty()) return;
  const std::vector<std::int64_t> sliced = tp_degrees(model, held);
  for (const std::int64_t degree : tp_degrees(whole, held)) {
    const bool slices = !asked.request.options.ep && std::ranges::count(sliced, degree) > 0;
    if (!std::has_single_bit<std::uint64_t>(degree) || degree > largest_degree) continue;
    options.tp = degree;
    if (!asked.tries_layouts) {
      if (degree <= gpus_in_a_machine && (slices || options.ep)) all.push_back(workload);
      continue;
    }
    Workload split = workload;
    split.options.ep = !slices;
    for (std::int64_t& pp = split.options.pp;
         (slices || experts >= degree) &&
         pp <= std::min({most_stages, most_gpus / degree, std::ssize(model.layers)});
         pp *= 2)
      all.push_back(split);
    split.options.pp = 1;
    split.options.ep = true;
    for (std::int64_t& dp = split.options.dp = 2; dp * degree <= std::min(most_gpus, experts);
         dp *= 2)
      all.push_back(split);
  }
}

}  // namespace

std::vector<Workload> setups_of(const RentalRequest& asked, const LoadedModel& loaded) {
  const ModelSpec& model = *loaded.spec();
  ModelSpec whole = model;
  for (LayerSpec& layer : whole.layers) layer.experts.reset();
  std::vector<Workload> by_dtype = loaded.workloads;
  if (asked.tries_fp8 && !model.stored && by_dtype[0].dtype != Dtype::fp8)
    by_dtype.emplace_back(loaded.workloads[0]).dtype = Dtype::fp8;
  std::vector<Workload> all;
  for (Workload& workload : by_dtype) {
    add_layouts(asked, model, whole, workload, all);
    if (asked.tries_fp8_cache &&
        std::exchange(workload.options.kv_dtype, KvDtype::fp8) != KvDtype::fp8)
      add_layouts(asked, model, whole, workload, all);
  }
  return all;
}

}  // namespace memprof

#include "models/runtimes/timing/roofline.hpp"

#include <algorithm>
#include <ranges>

#include "models/footprint/shard.hpp"
#include "models/runtimes/runtime.hpp"
#include "profile/runs.hpp"

namespace memprof {

std::optional<std::int64_t> compute_bound_batch(const ModelSpec& model, Workload workload,
                                                const Ceilings& ceilings) {
  const auto memory_bound = [&](int batch) {
    workload.batch = batch;
    const Work work = decode_work(model, workload, style_of(workload.options));
    return work.bytes / ceilings.bytes_per_s >= work.flops / ceilings.flops_per_s;
  };
  const auto batches = std::views::iota(1, static_cast<int>(most_batch) + 1);
  const auto turn = std::ranges::partition_point(batches, memory_bound);
  if (turn == batches.end()) return std::nullopt;
  return *turn;
}

Ceilings listed_ceilings(const Gpu& gpu, const ModelSpec& model, Dtype dtype) {
  Product product = dtype == Dtype::fp8 ? Product::fp8 : Product::floats;
  for (const LinearSpec* linear : linears_of(model)) {
    if (dtype != Dtype::stored || !linear->storage) continue;
    const Layout layout = linear->storage->layout;
    if (layout == Layout::fp8) product = std::max(product, Product::fp8);
    // compressed-tensors has one layout for both kinds of byte, and every card multiplies integers.
    if (layout == Layout::compressed_bytes || layout == Layout::bnb_8bit)
      product = std::max(product, Product::int8);
    if (layout == Layout::nvfp4 || layout == Layout::mxfp4) product = Product::fp4;
  }
  return catalogue_ceilings(gpu, dtype, product);
}

void apply_roofline(Run& run, const ModelSpec& model) {
  if (!run.workload || !run.ceilings) return;
  const ModelSpec share = shard(model, run.workload->dtype, run.workload->options.tp);
  for (PhaseResult& phase : run.phases) {
    const bool decode = phase.name == decode_phase;
    const Work work = (decode ? decode_work : prefill_work)(share, *run.workload,
                                                            style_of(run.workload->options));
    judge_phase(phase, work, *run.ceilings);
    if (decode && phase.roofline) {
      phase.roofline->compute_bound_batch =
          compute_bound_batch(share, *run.workload, *run.ceilings);
    }
  }
}

}  // namespace memprof

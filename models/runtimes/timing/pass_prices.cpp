#include "models/runtimes/timing/pass_prices.hpp"

#include <algorithm>

namespace memprof {

PassPrices::PassPrices(const ModelSpec& share, const Workload& workload, const Gpu& gpu)
    : share_{.checkpoint_dtype = share.checkpoint_dtype,
             .stored = share.stored,
             .ranks = share.ranks,
             .embedding = share.embedding,
             .head = share.head},
      workload_(workload),
      curves_(curves_of(gpu, workload.options.tp)) {
  const std::vector<std::size_t> kinds = kinds_of_layers(share);
  for (std::size_t i = 0; i < kinds.size(); ++i) {
    if (kinds[i] != i) continue;
    share_.layers.push_back(share.layers[i]);
    layer_counts_.push_back(std::ranges::count(kinds, i));
  }
  host_calls_ = price(1, 2, 0).host_calls;
}

PassPrices::Parts PassPrices::price(double sequences, double tokens, double past,
                                    double logits) const {
  GpuClock rows(curves_);
  GpuClock attention(curves_);
  GpuClock experts(curves_);
  GpuClock head(curves_);
  add_fused_launches({rows, attention, experts, head},
                     {share_, workload_, Launcher::graphs, sequences, tokens, past, logits},
                     layer_counts_);
  return {rows.ms(), attention.ms(), experts.ms(), head.ms(),
          rows.host_calls() + attention.host_calls() + experts.host_calls()};
}

// As several whole prompts, or else as a later part of one.
double PassPrices::price_prompts(double tokens, double keys) const {
  const double each = std::max(2.0, std::min(tokens, 2 * keys));
  return price(std::max(1.0, tokens / each), each, std::max(0.0, keys - each / 2)).attention;
}

}  // namespace memprof

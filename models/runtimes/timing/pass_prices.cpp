#include "models/runtimes/timing/pass_prices.hpp"

#include <algorithm>
#include <cmath>

#include "profile/runs.hpp"

namespace memprof {
namespace {

/// The grid's points are 1, 1.5, 2, 3, 4, 6 and so on.
double point(std::size_t index) {
  return std::ldexp(index % 2 == 0 ? 1 : 1.5, static_cast<int>(index / 2));
}

/// The last point up to `value`, and how far that lies towards the next.
std::pair<std::size_t, double> place_of(double value) {
  int exponent = 0;
  const double quarters = 4 * std::frexp(std::max(1.0, value), &exponent) - 2;
  const int odd = quarters >= 1 ? 1 : 0;
  return {2 * (exponent - 1) + odd, quarters - odd};
}

}  // namespace

double PassPrices::Table::cell(std::size_t row, std::size_t column) {
  if (row >= cells_.size()) cells_.resize(row + 1);
  std::vector<double>& cells = cells_[row];
  if (column >= cells.size()) cells.resize(column + 1, -1);
  if (cells[column] < 0) cells[column] = price_(point(row), point(column));
  return cells[column];
}

double PassPrices::Table::at(double count, double keys) {
  if (count <= 0) return 0;
  const auto [row, down] = place_of(count);
  const auto along = [&, place = place_of(keys)](std::size_t line) {
    const auto [column, across] = place;
    const double first = cell(line, column);
    return across == 0 ? first : first + across * (cell(line, column + 1) - first);
  };
  const double first = along(row);
  return first + down * (along(row + 1) - first);
}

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

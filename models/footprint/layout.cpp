#include "models/footprint/layout.hpp"

#include <fmt/format.h>

#include <utility>

#include "base/units.hpp"
#include "memprof/error.hpp"
#include "models/footprint/shard.hpp"

namespace memprof {
namespace {

constexpr std::int64_t most_replicas = 1024;

void keep_experts(ExpertsSpec& experts, std::int64_t kept) {
  for (LinearSpec* linear : linears_of(experts.stacked)) {
    linear->rows = linear->rows / experts.count * kept;
    linear->parts.resize(linear->parts.size() * kept / experts.count);
  }
  experts.count = kept;
}

void slice_experts(MlpSpec& stacked, std::int64_t slices) {
  const std::int64_t whole = stacked.output.columns;
  const std::int64_t group =
      std::max<std::int64_t>(1, stacked.output.storage.value_or(Storage{}).block_columns);
  if (slices > 1 && whole % (slices * group) != 0) {
    throw InputError(
        fmt::format("--dp {} does not divide its experts' {} units, as they are stored; add --ep",
                    slices, whole));
  }
  for (LinearSpec& input : stacked.inputs) input.rows /= slices;
  stacked.output.columns /= slices;
}

}  // namespace

void check_layout(const ModelSpec& model, const RunnerOptions& layout) {
  check_range("--dp", layout.dp, 1, most_replicas);
  check_range("--pp", layout.pp, 1,
              model.layers.empty() ? most_replicas : std::ssize(model.layers));
  if (!layout.ep || model.layers.empty()) return;
  if (!has_experts(model)) throw InputError("--ep deals out experts, and this model has none");
  for (const LayerSpec& layer : model.layers) {
    if (layer.experts && layer.experts->count < layout.tp * layout.dp) {
      throw InputError(fmt::format("--ep cannot deal out {} experts among {} GPUs",
                                   layer.experts->count, layout.tp * layout.dp));
    }
  }
}

ModelSpec shard(ModelSpec model, Dtype dtype, const RunnerOptions& layout) {
  std::vector<std::optional<ExpertsSpec>> whole;
  for (LayerSpec& layer : model.layers) {
    if (layout.ep) whole.push_back(std::exchange(layer.experts, std::nullopt));
    if (layer.experts) slice_experts(layer.experts->stacked, layout.dp);
  }
  model = shard(std::move(model), dtype, layout.tp);
  for (std::size_t i = 0; i < whole.size(); ++i) {
    auto& experts = model.layers[i].experts = std::move(whole[i]);
    if (experts) keep_experts(*experts, divide_up(experts->count, layout.tp * layout.dp));
  }
  return model;
}

ModelSpec with_experts_sliced(ModelSpec share) {
  for (LayerSpec& layer : share.layers) {
    if (!layer.experts || layer.experts->count == layer.experts->router.rows) continue;
    ExpertsSpec& experts = *layer.experts;
    MlpSpec& stacked = experts.stacked;
    const std::int64_t whole = stacked.output.columns;
    const std::int64_t width = divide_up(whole * experts.count, experts.router.rows);
    keep_experts(experts, experts.router.rows);
    for (LinearSpec& input : stacked.inputs) input.rows = input.rows / whole * width;
    stacked.output.columns = width;
  }
  return share;
}

ModelSpec stage_of(ModelSpec model, std::int64_t first, std::int64_t end) {
  const bool is_last = end == std::ssize(model.layers);
  model.layers.erase(model.layers.begin() + end, model.layers.end());
  model.layers.erase(model.layers.begin(), model.layers.begin() + first);
  // A head that is tied needs the embedding on the last stage too.
  if (first > 0 && (!is_last || model.head)) model.embedding.rows = 0;
  if (!is_last) model.head.reset();
  return model;
}

}  // namespace memprof

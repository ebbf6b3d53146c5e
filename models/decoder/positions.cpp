#include "models/decoder/positions.hpp"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/where.h>

#include "kernels/small_steps.hpp"
#include "models/decoder/kv_cache.hpp"
#include "models/decoder/shortcuts.hpp"

namespace memprof::decoder {
namespace {

at::Tensor as_column(std::vector<float> values, c10::Device device) {
  if (values.empty()) return {};
  return at::from_blob(values.data(), {1, std::ssize(values), 1}, at::kFloat)
      .to(device, at::kFloat, /*non_blocking=*/false, /*copy=*/true);
}

at::Tensor rotate_whole(const at::Tensor& x, const Rotation& rotation) {
  if (kernels::is_cpu_half(x) && x.size(2) == 1 && is_small(x))
    return kernels::rotate_token(x, rotation.cos, rotation.sin);
  const std::int64_t half = x.size(-1) / 2;
  at::Tensor straight = x.mul(rotation.cos);
  if (is_small(x)) return straight.addcmul_(x.roll(half, -1), rotation.sin);
  // Transformers negates this half here, into a tensor of its own.
  at::Tensor turned = at::cat({columns(x, half, half).clone(), columns(x, 0, half)}, -1);
  turned = turned.mul(rotation.sin);
  return straight.add(turned);
}

bool needs_mask(std::int64_t tokens, std::int64_t keys, std::int64_t window,
                const RunnerOptions& options, bool on_gpu) {
  if (options.attention == Attention::eager) return true;
  // SDPA's causal flag aligns the first token with the first key, so it is wrong after any past.
  if (tokens > 1 && keys > tokens && !(on_gpu && style_of(options).has_fixed_scratch)) return true;
  if (window == 0) return false;
  return style_of(options).masks_full_window ? keys >= window : keys > window;
}

}  // namespace

Rope::Rope(const RopeSpec& spec, c10::Device device)
    : scale_(spec.scale),
      long_after_(spec.long_after),
      frequencies_(as_column(spec.frequencies, device)),
      long_frequencies_(as_column(spec.long_frequencies, device)) {}

Rotation Rope::rotation(const at::Tensor& positions, std::int64_t length,
                        at::ScalarType dtype) const {
  const bool is_long = long_frequencies_.defined() && length > long_after_;
  const at::Tensor pairs = (is_long ? long_frequencies_ : frequencies_)
                               .matmul(positions.view({1, 1, -1}).to(at::kFloat))
                               .transpose(1, 2);
  const at::Tensor angles = at::cat({pairs, pairs}, -1).unsqueeze(0);
  const at::Tensor cos = angles.cos().mul(scale_);
  const at::Tensor sin = angles.sin().mul(scale_);
  columns(sin, 0, pairs.size(-1)).neg_();
  return {.cos = cos.to(dtype), .sin = sin.to(dtype)};
}

at::Tensor rotate(const at::Tensor& x, const Rotation& rotation, bool partial) {
  const std::int64_t dims = rotation.cos.size(-1);
  if (!partial || (dims == x.size(-1) && is_small(x))) return rotate_whole(x, rotation);
  if (dims == x.size(-1)) return rotate_whole(x, rotation).clone(at::MemoryFormat::Contiguous);
  const at::Tensor rotated = rotate_whole(columns(x, 0, dims), rotation);
  return at::cat({rotated, columns(x, dims, x.size(-1) - dims)}, -1);
}

at::Tensor attention_mask(const at::Tensor& positions, std::int64_t past, std::int64_t window,
                          const Workload& workload, at::ScalarType dtype) {
  const std::int64_t tokens = positions.size(0);
  const std::int64_t capacity = static_capacity(workload, window);
  const bool whole = attends_to_whole_buffer(workload.options) && past + tokens <= capacity;
  const std::int64_t keys = whole ? capacity : visible_past(past, window) + tokens;
  const std::int64_t first_key = whole ? 0 : past + tokens - keys;
  const bool is_cut =
      whole && past == 0 && tokens > 1 && style_of(workload.options).cuts_cache_at_first;
  if (!whole && !needs_mask(tokens, keys, window, workload.options, positions.is_cuda())) return {};
  if (is_cut && !needs_mask(keys, keys, window, workload.options, positions.is_cuda())) return {};

  const at::Tensor queries = positions.view({1, 1, tokens, 1});
  const at::Tensor key_positions = at::arange(first_key, first_key + keys, positions.options());
  at::Tensor mask = key_positions.le(queries);
  if (window > 0) mask = mask.bitwise_and(key_positions.gt(queries.sub(window)));
  // Attention then converts every copy.
  if (style_of(workload.options).spreads_over_batch) {
    mask = mask.expand({workload.batch, 1, tokens, keys});
    if (attends_to_whole_buffer(workload.options) && style_of(workload.options).pads_static_masks)
      mask = mask.contiguous();
  }
  if (workload.options.attention != Attention::eager) return mask;
  const at::Tensor zero = at::empty({}, positions.options().dtype(dtype)).zero_();
  return at::where(mask, zero, -std::numeric_limits<double>::infinity());
}

}  // namespace memprof::decoder

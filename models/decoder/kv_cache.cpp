#include "models/decoder/kv_cache.hpp"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>

#include <algorithm>

#include <bit>

#include "kernels/format.hpp"
#include "memprof/scope.hpp"

namespace memprof::decoder {
namespace {

/// The one or two runs of `ring` that hold `count` tokens from position `first`.
std::vector<at::Tensor> ring_parts(const at::Tensor& ring, std::int64_t first, std::int64_t count) {
  const std::int64_t start = first % ring.size(2);
  const std::int64_t head = std::min(count, ring.size(2) - start);
  if (head == count) return {ring.narrow(2, start, count)};
  return {ring.narrow(2, start, head), ring.narrow(2, 0, count - head)};
}

TokenBuffer make_buffer(const CacheShape& shape, const Workload& workload, std::int64_t width,
                        at::TensorOptions options) {
  if (workload.options.resolved().kv_cache == KvCache::dynamic) return TokenBuffer(shape.window);
  const bool whole = attends_to_whole_buffer(workload.options);
  const std::array sizes = {workload.batch, shape.heads, static_capacity(workload, shape.window),
                            width};
  const auto make_storage = [=] {
    const Scope scope(Category::kv_cache);
    const at::Tensor storage = at::empty(sizes, options);
    return whole ? storage.zero_() : storage;
  };
  TokenBuffer buffer(shape.window, make_storage, whole);
  if (!style_of(workload.options).allocates_cache_late || workload.options.prefill_chunk)
    buffer.allocate();
  return buffer;
}

}  // namespace

at::Tensor TokenBuffer::append(const at::Tensor& fresh, std::int64_t past) {
  if (make_storage_ && !tokens_.defined()) allocate();
  if (make_storage_) return append_to_ring(fresh, past);
  const Scope scope(Category::kv_cache);
  // Tokens that have left the window stay allocated until the next step, as in Transformers.
  const std::int64_t visible = visible_past(past, window_);
  if (!tokens_.defined()) {
    tokens_ = fresh.clone(at::MemoryFormat::Contiguous);
  } else if (visible == tokens_.size(2)) {
    tokens_ = at::cat({tokens_, fresh}, 2);
  } else {
    tokens_ = at::cat({tokens_.narrow(2, tokens_.size(2) - visible, visible), fresh}, 2);
  }
  return tokens_;
}

at::Tensor TokenBuffer::append_to_ring(const at::Tensor& fresh, std::int64_t past) {
  const std::int64_t count = fresh.size(2);
  const std::int64_t capacity = tokens_.size(2);
  TORCH_CHECK(past + count <= capacity || capacity == window_, "the static KV cache is full");
  if (past + count <= capacity || count == 1) {
    tokens_.narrow(2, past % capacity, count).copy_(fresh);
    return whole_ ? tokens_ : tokens_.narrow(2, 0, std::min(past + count, capacity));
  }

  // Writing would overwrite tokens that the first fresh ones still attend to, so copy those out.
  const std::int64_t visible = visible_past(past, window_);
  std::vector<at::Tensor> parts = ring_parts(tokens_, past - visible, visible);
  parts.push_back(fresh);
  at::Tensor all = visible > 0 ? at::cat(parts, 2) : fresh;
  std::int64_t next = count - std::min(count, capacity);
  for (const at::Tensor& part : ring_parts(tokens_, past + next, count - next)) {
    part.copy_(fresh.narrow(2, next, part.size(2)));
    next += part.size(2);
  }
  return all;
}

CachedStates::CachedStates(const CacheShape& shape, const Workload& workload,
                           at::TensorOptions options)
    : dtype_(workload.options.kv_dtype),
      scratch_tokens_(style_of(workload.options).has_fixed_scratch
                          ? static_capacity(workload, shape.window)
                          : 0),
      values_(make_buffer(shape, workload, shape.width,
                          dtype_ == KvDtype::model ? options : options.dtype(at::kChar))),
      scales_(dtype_ == KvDtype::int8 ? make_buffer(shape, workload, 1, options) : TokenBuffer()) {}

at::Tensor CachedStates::widened(const at::Tensor& narrow, at::ScalarType type) const {
  // By doubling, so that the allocator sees a few sizes and not a new one at each step.
  const std::int64_t room = std::min<std::int64_t>(
      scratch_tokens_, static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(narrow.size(2))));
  if (room <= narrow.size(2)) return narrow.to(type);
  return at::empty({narrow.size(0), narrow.size(1), room, narrow.size(3)},
                   narrow.options().dtype(type))
      .narrow(2, 0, narrow.size(2))
      .copy_(narrow);
}

at::Tensor CachedStates::append(const at::Tensor& fresh, std::int64_t past) {
  if (dtype_ == KvDtype::model) return values_.append(fresh, past);
  if (dtype_ == KvDtype::fp8) {
    // Held as bytes, since not every operator takes FP8. Past its range the conversion gives NaN.
    at::Tensor bytes = fresh.clamp(-kernels::fp8_largest, kernels::fp8_largest)
                           .to(at::kFloat8_e4m3fn)
                           .view(at::kChar);
    bytes = values_.append(bytes, past);
    return widened(bytes.view(at::kFloat8_e4m3fn), fresh.scalar_type());
  }
  at::Tensor scales = fresh.abs().amax(-1, true).div_(127).clamp_min_(1e-7);
  at::Tensor levels = fresh.div(scales).round_().clamp_(-127, 127).to(at::kChar);
  levels = values_.append(levels, past);
  scales = scales_.append(scales, past);
  return widened(levels, fresh.scalar_type()).mul_(scales);
}

}  // namespace memprof::decoder

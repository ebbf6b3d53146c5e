#include "models/runtimes/pooled/segments.hpp"

#include <algorithm>
#include <utility>

#include "base/units.hpp"

namespace memprof::pooled {
namespace {

/// c10's kSmallSize, kMinLargeAlloc, kLargeBuffer and kRoundLarge.
constexpr std::int64_t small_bytes = mib;
constexpr std::int64_t least_own_segment_bytes = 10 * mib;
constexpr std::int64_t shared_segment_bytes = 20 * mib;
constexpr std::int64_t page_bytes = 2 * mib;

}  // namespace

Segments::Tensor& Segments::Tensor::operator=(Tensor&& other) noexcept {
  release();
  owner_ = std::exchange(other.owner_, nullptr);
  address_ = other.address_;
  return *this;
}

void Segments::Tensor::release() {
  if (owner_ != nullptr) std::exchange(owner_, nullptr)->give_back(address_);
}

Segments::Tensor Segments::take(std::int64_t bytes) {
  if (bytes <= small_bytes) return {};
  const auto suits = [&](const Block& block) { return block.is_free && block.bytes >= bytes; };
  auto best = std::ranges::min_element(
      blocks_, {}, [&](const Block& block) { return suits(block) ? block.bytes : INT64_MAX; });
  if (best == blocks_.end() || !suits(*best)) {
    const std::int64_t segment =
        bytes < least_own_segment_bytes ? shared_segment_bytes : round_up(bytes, page_bytes);
    best = blocks_.insert(blocks_.end(), {reserved_bytes_, segment, true, true});
    reserved_bytes_ += segment;
  }
  const Block whole = *best;
  const bool splits = whole.bytes - bytes > small_bytes;
  *best = {whole.address, splits ? bytes : whole.bytes, whole.starts_segment, false};
  live_bytes_ += best->bytes;
  peak_bytes_ = std::max(peak_bytes_, live_bytes_);
  if (splits) blocks_.insert(best + 1, {whole.address + bytes, whole.bytes - bytes, false, true});
  return {this, whole.address};
}

void Segments::give_back(std::int64_t address) {
  auto block = std::ranges::find(blocks_, address, &Block::address);
  block->is_free = true;
  live_bytes_ -= block->bytes;
  if (!block->starts_segment && (block - 1)->is_free) --block;
  while (block + 1 != blocks_.end() && (block + 1)->is_free && !(block + 1)->starts_segment) {
    block->bytes += (block + 1)->bytes;
    blocks_.erase(block + 1);
  }
}

}  // namespace memprof::pooled

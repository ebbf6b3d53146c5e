#include "models/decoder/replay/layer_stack.hpp"

#include <c10/cuda/CUDACachingAllocator.h>

#include <algorithm>

namespace memprof::decoder {
namespace {

/// On a full card the allocator gives back every empty segment, and the small pool's would wrongly
/// be among them.
bool card_has_room(std::int64_t bytes) {
  std::size_t free_bytes = 0;
  std::size_t total_bytes = 0;
  return cudaMemGetInfo(&free_bytes, &total_bytes) == cudaSuccess &&
         bytes <= static_cast<std::int64_t>(free_bytes);
}

}  // namespace

LayerStack::Moment LayerStack::moment_of(const at::Tensor& x) {
  using c10::CachingAllocator::StatType;
  const auto stats = c10::cuda::CUDACachingAllocator::getDeviceStats(x.device().index());
  const auto state_of = [&](StatType type) {
    const auto pool = static_cast<std::size_t>(type);
    return PoolState{stats.allocated_bytes[pool].current, stats.reserved_bytes[pool].allocated,
                     stats.reserved_bytes[pool].freed};
  };
  return {address_of(x), true, state_of(StatType::SMALL_POOL), state_of(StatType::LARGE_POOL)};
}

Pools LayerStack::repeating(const at::Tensor& x, std::size_t first, std::size_t count) {
  const Moment& now = moments_.back();
  const Moment& then = moments_[moments_.size() - 1 - count];
  if (!then.has_pools || then.hidden_address != now.hidden_address || then.small != now.small)
    return Pools::none;
  Pools pools = then.large == now.large ? Pools::both : Pools::small;
  std::int64_t most_growth = 0;
  for (std::size_t i = first; i < first + count; ++i) {
    if (kinds_[i] != kinds_[i - count]) return Pools::none;
    const Replay& replay = replays_[kinds_[i]];
    pools = std::min(pools, replay.pools_left_alone(x, caches_[i].tensors()));
    most_growth += replay.most_growth_bytes();
  }
  if (pools != Pools::small) return pools;
  const bool is_small = pools_untouched_by(std::int64_t(x.storage().nbytes())) == Pools::none;
  return is_small && card_has_room(most_growth) ? pools : Pools::none;
}

std::size_t LayerStack::go_round(const at::Tensor& x, std::size_t first) {
  moments_.push_back(moment_of(x));
  for (std::size_t count = 1; count < moments_.size() && first + count <= kinds_.size(); ++count) {
    const Pools pools = repeating(x, first, count);
    if (pools == Pools::none) continue;
    Withheld withheld(pools, x.device().index(), events_);
    for (std::size_t i = first; i < first + count; ++i) {
      const std::uintptr_t input = moments_.back().hidden_address;
      const std::uintptr_t output = moments_[moments_.size() - count].hidden_address;
      replays_[kinds_[i]].play_withheld(withheld, input, output, caches_[i].tensors());
      if (i + 1 < first + count) moments_.push_back({.hidden_address = output});
    }
    withheld.flush();
    return count;
  }
  return 0;
}

void LayerStack::run(at::Tensor& x, const std::function<at::Tensor(std::size_t)>& layer) {
  for (std::size_t i = 0; i < kinds_.size();) {
    Replay& replay = replays_[kinds_[i]];
    if (replay.pools_left_alone(x, caches_[i].tensors()) == Pools::none) {
      moments_.clear();
    } else if (const std::size_t count = go_round(x, i)) {
      i += count;
      continue;
    }
    x = replay.run(x, caches_[i].tensors(), [&] { return layer(i); });
    ++i;
  }
}

}  // namespace memprof::decoder

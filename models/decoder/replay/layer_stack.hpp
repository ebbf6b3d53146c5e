// Takes one pass through the layers, and spares the allocator the stretches that it has seen.
//
// What a pool does with a request follows from its segments and its live blocks. Once the hidden
// state is back where it lay some layers ago, and nothing else in the pool has changed, like layers
// would take the pool round the same loop again.
#pragma once

#include <map>

#include "models/decoder/kv_cache.hpp"
#include "models/decoder/replay/replay.hpp"

namespace memprof::decoder {

class LayerStack {
 public:
  /// `kinds` has, for each layer, the first that is like it.
  LayerStack(std::span<const std::size_t> kinds, std::span<LayerCache> caches)
      : kinds_(kinds), caches_(caches) {}

  /// As `x = layer(i)` for each layer.
  void run(at::Tensor& x, const std::function<at::Tensor(std::size_t)>& layer);

 private:
  struct PoolState {
    std::int64_t allocated_bytes = 0;
    /// Ever taken from the driver, and ever given back.
    std::int64_t taken_bytes = 0;
    std::int64_t returned_bytes = 0;
    bool operator==(const PoolState&) const = default;
  };
  /// Before a layer.
  struct Moment {
    std::uintptr_t hidden_address = 0;
    /// False inside a loop, where the allocator was not asked.
    bool has_pools = false;
    PoolState small;
    PoolState large;
  };

  static Moment moment_of(const at::Tensor& x);
  /// The pools that the `count` layers from `first` would take round the loop that has just closed.
  Pools repeating(const at::Tensor& x, std::size_t first, std::size_t count);
  /// How many layers from `first` it has done.
  std::size_t go_round(const at::Tensor& x, std::size_t first);

  std::span<const std::size_t> kinds_;
  std::span<LayerCache> caches_;
  std::map<std::size_t, Replay> replays_;
  /// One for each of the latest layers that could be part of a loop.
  std::vector<Moment> moments_;
  std::vector<internal::Tape::Event> events_;
};

}  // namespace memprof::decoder

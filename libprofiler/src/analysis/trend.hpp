// Why a long-running program's memory grows: a leak, fragmentation or load.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "base/units.hpp"
#include "memprof/run.hpp"

namespace memprof {

struct Growth {
  std::int64_t from_bytes = 0;
  std::int64_t to_bytes = 0;
  double seconds = 0;
  /// Outermost phases. 0 where the profile does not count them.
  std::int64_t steps = 0;
};

/// As "from 1 MiB to 9 MiB, at 1 MiB a step". A virtual GPU's clock says nothing, so it is left
/// out.
std::string growth_text(const Growth& growth, const Device& device, Units units);

/// Each is set if it was found. With none, memory is steady.
struct Trend {
  /// What is left between phases keeps rising, apart from the KV cache.
  std::optional<Growth> leak;
  /// It rose, and has been level since.
  std::optional<Growth> step;
  /// The KV cache that is left between phases rose.
  std::optional<Growth> cache;
  /// Phases take more above that floor than they did.
  std::optional<Growth> load;
  /// Reserved memory draws away from the tensors' peak, and no leak explains that.
  std::optional<Growth> fragmentation;
  std::int64_t idle_bytes = 0;
  std::optional<std::int64_t> largest_free_block_bytes;
};

/// What the run's stacks show, or else its timeline. Unset for memprof's own runs, which make one
/// request.
std::optional<Growth> leak_of(const Run& run);

/// Leaves out the first quarter as warm-up, and compares the start of the rest with its end. Unset
/// when too few phases have ended to tell.
std::optional<Trend> find_trend(std::span<const TimelinePoint> timeline);

}  // namespace memprof

// What each process holds of each virtual card. Under `memprof exec` the processes share one file
// of these, through which they share the cards, and which outlasts them.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <numeric>

namespace memprof::virtual_gpu {

/// What the driver holds for a process. All kernels share one reserve, which is as large as the
/// most demanding of them need.
enum class Part : std::uint8_t { context, kernels, cublas, graphs, communication };
inline constexpr std::array part_names = {"context", "kernels", "cublas", "graphs",
                                          "communication"};

struct Gauge {
  std::int64_t now;
  std::int64_t peak;

  void add(std::int64_t bytes) { peak = std::max(peak, now += bytes); }
};

/// One process on one card.
struct Seat {
  /// 0 while nobody has taken it.
  std::int32_t pid;
  /// The machine's index of the card, and the process's.
  std::int16_t card;
  std::int16_t device;
  /// In whole pages, and as they were asked for.
  Gauge committed;
  Gauge requested;
  Gauge managed;
  /// By Part. None of them shrinks.
  std::array<std::int64_t, part_names.size()> driver_bytes;
  /// The most that the card held while this process was on it, and the other processes' share then.
  std::int64_t card_peak_bytes;
  std::int64_t others_bytes;
  /// Of the last allocation that failed, unless one has succeeded since.
  std::int64_t failed_bytes;
  std::int64_t launches_at_failure;
  /// The largest that was assumed for a convolution, or 0 if there was none.
  std::int64_t cudnn_workspace_bytes;

  std::int64_t driver_total() const {
    return std::reduce(driver_bytes.begin(), driver_bytes.end());
  }
  std::int64_t held_bytes() const { return driver_total() + committed.now; }
};

using Board = std::array<Seat, 1024>;
/// In the folder of `memprof exec`.
inline constexpr const char* board_name = "board";

}  // namespace memprof::virtual_gpu

// How long kernels wait for collectives, and for copies to and from the host.
#pragma once

#include <span>

#include "hardware/curves.hpp"
#include "virtual_gpu/queue_entry.hpp"

namespace memprof {

struct Transfers {
  /// Of all of them, and the part that no kernel hides.
  double total_ms = 0;
  double wait_ms = 0;
  std::int64_t collectives = 0;
};

/// Plays the queue on its streams, where every kernel takes `kernel_ms`.
Transfers play_transfers(std::span<const virtual_gpu::QueueEntry> queue, double kernel_ms,
                         const CardCurves& curves);

/// Over PCIe, one way.
double host_copy_ms(double bytes, const Gpu& gpu, bool is_pinned);

double all_reduce_ms(double bytes, std::int64_t ranks, const CardCurves& curves);

}  // namespace memprof

#include "analysis/timing/overlap.hpp"

#include <algorithm>
#include <map>

#include "analysis/timing/operators.hpp"

namespace memprof {
namespace {

using virtual_gpu::QueueEntry;
using enum QueueEntry::Kind;

/// Assumed: four fifths of PCIe 3's 16 lanes, doubled at Ampere and again at Hopper. Memory that is
/// not pinned passes through the driver's buffer, at the speed of one core.
constexpr double pcie_3_gb_per_s = 12.5;
constexpr double pageable_gb_per_s = 12;

double transfer_ms(const QueueEntry& entry, const CardCurves& curves) {
  const auto bytes = static_cast<double>(entry.value);
  if (entry.kind == collective) return all_reduce_ms(bytes, entry.ranks, curves);
  const bool is_copy = entry.kind == pinned_copy || entry.kind == pageable_copy;
  return is_copy ? host_copy_ms(bytes, curves.gpu, entry.kind == pinned_copy) : 0;
}

/// When the last stream is done, if transfers take `share` of their time.
double finish_ms(std::span<const QueueEntry> queue, double kernel_ms, double share,
                 const CardCurves& curves) {
  std::map<std::int64_t, double> streams;
  std::map<std::int64_t, double> events;
  double host = 0;
  double last = 0;
  // Collectives take turns on the link between the cards.
  double link = 0;
  for (const QueueEntry& entry : queue) {
    double& now = streams[entry.stream];
    now = std::max({now, host, entry.kind == wait ? events[entry.value] : 0,
                    entry.kind == collective ? link : 0});
    now += entry.kind == kernels ? kernel_ms * static_cast<double>(entry.value)
                                 : share * transfer_ms(entry, curves);
    last = std::max(last, now);
    if (entry.kind == collective) link = now;
    if (entry.kind == record) events[entry.value] = now;
    if (entry.kind == host_waits_for_event) host = std::max(host, events[entry.value]);
    if (entry.kind == host_waits_for_stream || entry.kind == pageable_copy) host = now;
    if (entry.kind == drain) host = last;
  }
  return last;
}

}  // namespace

double host_copy_ms(double bytes, const Gpu& gpu, bool is_pinned) {
  const double doublings = gpu.compute_capability >= 90 ? 4 : gpu.compute_capability >= 80 ? 2 : 1;
  return bytes / 1e6 / (is_pinned ? doublings * pcie_3_gb_per_s : pageable_gb_per_s);
}

double all_reduce_ms(double bytes, std::int64_t ranks, const CardCurves& curves) {
  if (ranks < 2) return 0;
  const ops::AllReduce op{.bytes = bytes, .ranks = static_cast<double>(ranks)};
  return curves.by_kind.at(ops::demand_of(op, curves.gpu).kind).ms(bytes, 0);
}

Transfers play_transfers(std::span<const QueueEntry> queue, double kernel_ms,
                         const CardCurves& curves) {
  Transfers transfers{.wait_ms = finish_ms(queue, kernel_ms, 1, curves) -
                                 finish_ms(queue, kernel_ms, 0, curves)};
  for (const QueueEntry& entry : queue) {
    transfers.total_ms += transfer_ms(entry, curves);
    transfers.collectives += entry.kind == collective || entry.kind == receive ? 1 : 0;
  }
  return transfers;
}

}  // namespace memprof

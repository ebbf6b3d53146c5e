#include "capture/torch/activity_log.hpp"

#include <cxxabi.h>

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <utility>

#include "capture/torch/cupti_records.hpp"

namespace memprof::capture {
namespace {

constexpr std::size_t top_kernel_count = 10;
constexpr std::size_t longest_kernel_name = 240;

double to_ms(std::uint64_t ns) { return static_cast<double>(ns) / 1e6; }

}  // namespace

/// One phase's records, added in the order in which they started.
struct ActivityLog::PhaseWork {
  struct Kernel {
    std::int64_t launches = 0;
    std::map<NameId, std::uint64_t> ns_by_region;
  };
  struct Repetition {
    std::uint64_t start_ns;
    std::uint64_t end_ns;
  };

  void add(const Work& work, std::uint64_t marker) {
    const Repetition fresh{.start_ns = work.start_ns, .end_ns = work.start_ns};
    Repetition& repetition = repetitions.try_emplace(marker >> 32, fresh).first->second;
    // Kernels on different streams overlap, and the time that they share counts once.
    busy_ns +=
        std::max(work.end_ns, repetition.end_ns) - std::max(work.start_ns, repetition.end_ns);
    repetition.end_ns = std::max(repetition.end_ns, work.end_ns);
    if (work.kernel == nullptr) {
      ++trace.copies;
      trace.copied_bytes += static_cast<std::int64_t>(work.bytes);
      return;
    }
    ++trace.launches;
    Kernel& kernel = kernels[*work.kernel];
    ++kernel.launches;
    kernel.ns_by_region[marker & 0xFFFF] += work.end_ns - work.start_ns;
  }

  PhaseTrace finish() {
    std::uint64_t span_ns = 0;
    for (const auto& [serial, repetition] : repetitions) {
      span_ns += repetition.end_ns - repetition.start_ns;
    }
    trace.busy_ms = to_ms(busy_ns);
    trace.busy_share = span_ns > 0 ? trace.busy_ms / to_ms(span_ns) : 0;
    for (const auto& [name, kernel] : kernels) {
      const auto longest = std::ranges::max_element(kernel.ns_by_region, {},
                                                    [](const auto& entry) { return entry.second; });
      KernelTime time{.name = std::string(name),
                      .module = names().name(longest->first),
                      .launches = kernel.launches};
      for (const auto& [region, ns] : kernel.ns_by_region) time.total_ms += to_ms(ns);
      trace.top_kernels.push_back(std::move(time));
    }
    std::ranges::stable_sort(trace.top_kernels, std::greater{}, &KernelTime::total_ms);
    trace.top_kernels.resize(std::min(trace.top_kernels.size(), top_kernel_count));
    return trace;
  }

  PhaseTrace trace;
  std::uint64_t busy_ns = 0;
  std::map<std::uint64_t, Repetition> repetitions;
  std::map<std::string_view, Kernel> kernels;
};

const std::string* ActivityLog::kernel_name(const char* mangled) {
  const auto [place, is_new] =
      kernel_names_.try_emplace(mangled != nullptr ? mangled : "(unnamed)");
  if (is_new) {
    char* plain = abi::__cxa_demangle(place->first.c_str(), nullptr, nullptr, nullptr);
    place->second =
        std::string(plain != nullptr ? plain : place->first).substr(0, longest_kernel_name);
    std::free(plain);
  }
  return &place->second;
}

template <class Record>
void ActivityLog::add_work(const Record& record, const std::string* kernel, std::uint64_t bytes) {
  if (record.deviceId != device_) return;
  // A forced flush hands over records whose times were never filled in.
  if (record.start == 0 || record.end < record.start) {
    ++incomplete_;
  } else if (work_.size() >= most_records) {
    ++dropped_;
  } else {
    work_.push_back({.start_ns = record.start,
                     .end_ns = record.end,
                     .correlation = record.correlationId,
                     .kernel = kernel,
                     .bytes = bytes});
  }
}

void ActivityLog::add_buffer(std::span<std::uint8_t> buffer) {
  if (buffer.empty()) return;
  CUpti_Activity* record = nullptr;
  CUptiResult result = CUPTI_SUCCESS;
  while ((result = cuptiActivityGetNextRecord(buffer.data(), buffer.size(), &record)) ==
         CUPTI_SUCCESS) {
    if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
      const auto& kernel = *reinterpret_cast<const KernelRecord*>(record);
      add_work(kernel, kernel_name(kernel.name), 0);
    } else if (record->kind == CUPTI_ACTIVITY_KIND_MEMCPY) {
      const auto& copy = *reinterpret_cast<const CopyRecord*>(record);
      add_work(copy, nullptr, copy.bytes);
    } else if (record->kind == CUPTI_ACTIVITY_KIND_MEMSET) {
      const auto& fill = *reinterpret_cast<const MemsetRecord*>(record);
      add_work(fill, nullptr, fill.bytes);
    } else if (record->kind == CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION) {
      const auto& marker = *reinterpret_cast<const MarkerRecord*>(record);
      if (marker.externalKind == marker_kind && markers_.size() < 4 * most_records) {
        markers_[marker.correlationId] = marker.externalId;
      }
    } else if (record->kind == CUPTI_ACTIVITY_KIND_MEMORY2) {
      const auto& memory = *reinterpret_cast<const MemoryRecord*>(record);
      if (memory.memoryKind != CUPTI_ACTIVITY_MEMORY_KIND_DEVICE || memory.deviceId != device_) {
        continue;
      }
      const bool taken =
          memory.memoryOperationType == CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_ALLOCATION;
      driver_events_.push_back({.time_ns = memory.timestamp,
                                .address = memory.address,
                                .bytes = taken ? static_cast<std::int64_t>(memory.bytes) : 0});
    }
  }
  // Any other result means that the rest of the buffer could not be read.
  if (result != CUPTI_ERROR_MAX_LIMIT_REACHED) ++incomplete_;
}

std::int64_t ActivityLog::outside_peak(std::span<const LiveBlock> segments) {
  std::ranges::stable_sort(driver_events_, {}, &DriverEvent::time_ns);
  std::unordered_map<std::uint64_t, std::int64_t> live;
  std::int64_t total = 0;
  std::int64_t peak = 0;
  for (const DriverEvent& event : driver_events_) {
    const auto holds_it = [&](const LiveBlock& segment) {
      return event.address - segment.address < static_cast<std::uint64_t>(segment.bytes);
    };
    if (event.address == 0 || (event.bytes > 0 && std::ranges::any_of(segments, holds_it)))
      continue;
    total += event.bytes - std::exchange(live[event.address], event.bytes);
    peak = std::max(peak, total);
  }
  return peak;
}

Trace ActivityLog::summarize(std::span<const LiveBlock> segments) {
  Trace trace{.run = {.dropped_records = dropped_,
                      .incomplete_records = incomplete_,
                      .outside_libtorch_bytes = outside_peak(segments)}};
  std::ranges::sort(work_, {}, &Work::start_ns);
  std::map<NameId, PhaseWork> phases;
  for (const Work& work : work_) {
    const auto marker = markers_.find(work.correlation);
    const auto phase = marker == markers_.end() ? 0 : marker->second >> 16 & 0xFFFF;
    if (phase == 0) {
      ++trace.run.unattributed_records;
    } else {
      phases[static_cast<NameId>(phase)].add(work, marker->second);
    }
  }
  for (auto& [phase, work] : phases) trace.phases[names().name(phase)] = work.finish();
  return trace;
}

}  // namespace memprof::capture

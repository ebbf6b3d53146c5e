// Joins CUPTI's activity records into a trace by phase and module.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "capture/thread_context.hpp"
#include "recording/recorder.hpp"

namespace memprof::capture {

/// The external correlation id that stands for a thread's phase and region.
constexpr std::uint64_t marker_of(const ThreadContext& context) {
  static_assert(NameTable::max_names <= 1 << 16);
  return std::uint64_t{context.phase_serial} << 32 | context.phase << 16 | context.region;
}

struct Trace {
  RunTrace run;
  std::map<std::string, PhaseTrace> phases;
};

/// Buffers and records may come in any order, so nothing is joined before summarize.
class ActivityLog {
 public:
  /// Records beyond this count as dropped.
  static constexpr std::size_t most_records = 8'000'000;

  explicit ActivityLog(std::uint32_t device) : device_(device) {}

  void add_buffer(std::span<std::uint8_t> buffer);
  void add_dropped(std::int64_t count) { dropped_ += count; }

  /// Driver allocations inside `segments` are LibTorch's own.
  Trace summarize(std::span<const LiveBlock> segments);

 private:
  struct Work {
    std::uint64_t start_ns;
    std::uint64_t end_ns;
    std::uint32_t correlation;
    /// Null for a copy or a memset.
    const std::string* kernel;
    std::uint64_t bytes;
  };
  struct DriverEvent {
    std::uint64_t time_ns;
    std::uint64_t address;
    /// 0 for a release.
    std::int64_t bytes;
  };
  struct PhaseWork;

  template <class Record>
  void add_work(const Record& record, const std::string* kernel, std::uint64_t bytes);
  const std::string* kernel_name(const char* mangled);
  std::int64_t outside_peak(std::span<const LiveBlock> segments);

  std::uint32_t device_;
  std::vector<Work> work_;
  std::vector<DriverEvent> driver_events_;
  std::unordered_map<std::uint32_t, std::uint64_t> markers_;
  std::unordered_map<std::string, std::string> kernel_names_;
  std::int64_t dropped_ = 0;
  std::int64_t incomplete_ = 0;
};

}  // namespace memprof::capture

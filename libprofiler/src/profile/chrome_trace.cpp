// Profile::to_chrome_trace: a process for each run, with counters for its memory and a track of the
// phases in which its peaks fell.
#include <nlohmann/json.hpp>

#include "base/json.hpp"
#include "memprof/profile.hpp"
#include "profile/names.hpp"

namespace memprof {
namespace {

void add_run(const Run& run, int pid, OrderedJson& events) {
  const auto add = [&](const char* kind, const std::string& name, double ms, OrderedJson args) {
    events.push_back({{"ph", kind},
                      {"name", name},
                      {"pid", pid},
                      {"tid", pid},
                      {"ts", 1e3 * ms},
                      {"args", std::move(args)}});
  };
  add("M", "process_name", 0, {{"name", run.id}});
  std::string phase;
  for (const TimelinePoint& point : run.timeline) {
    OrderedJson bytes;
    for (const Category category : all_categories) bytes[name_of(category)] = point.peak[category];
    add("C", "bytes", point.time_ms, std::move(bytes));
    add("C", "total", point.time_ms, {{"bytes", point.peak.total()}});
    const auto count = [&](const char* name, bool known, std::int64_t value) {
      if (known) add("C", name, point.time_ms, {{"bytes", value}});
    };
    const auto& largest = point.largest_free_block_bytes;
    count("idle floor", point.idle.has_value(), point.idle.value_or(Split{}).total());
    count("reserved", point.reserved_bytes.has_value(), point.reserved_bytes.value_or(0));
    count("largest free block", largest.has_value(), largest.value_or(0));
    if (point.phase == phase) continue;
    if (!phase.empty()) add("E", phase, point.time_ms, OrderedJson::object());
    phase = point.phase;
    if (!phase.empty()) add("B", phase, point.time_ms, OrderedJson::object());
  }
  if (!phase.empty()) add("E", phase, run.timeline.back().time_ms, OrderedJson::object());
}

}  // namespace

std::string Profile::to_chrome_trace() const {
  OrderedJson events = OrderedJson::array();
  int pid = 0;
  for (const Run& run : runs) add_run(run, ++pid, events);
  return compact_json({{"traceEvents", std::move(events)}, {"displayTimeUnit", "ms"}}) + '\n';
}

}  // namespace memprof

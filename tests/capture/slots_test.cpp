// The ledger behind its slot, from many threads at once. This is built with ThreadSanitizer.
#include <gtest/gtest.h>

#include <thread>

#include "capture/slots.hpp"
#include "capture/thread_context.hpp"
#include "recording/summarise.hpp"

namespace memprof::capture {
namespace {

constexpr int thread_count = 4;
constexpr int steps = 2000;

std::string name_of(NameId id) { return names().name(id); }

void work(std::uintptr_t base) {
  for (int step = 0; step < steps; ++step) {
    const Origin origin{.role = Role::activations,
                        .region = names().region(0, "layers." + std::to_string(step)),
                        .phase = names().phase("step")};
    Ledger::Watch watch = 0;
    record(0, [&](Recorder& r) { watch = r.begin_phase(origin.phase, 1); });
    record(0, [&](Recorder& r) { r.allocate(base, 100, origin); });
    record(0, [&](Recorder& r) { r.tag(base, Role::kv_cache); });
    record(0, [&](Recorder& r) { r.free(base); });
    record(0, [&](Recorder& r) { r.end_phase(watch, nullptr); });
    record(0, [&](Recorder& r) { r.idle(); });
    announce_out_of_memory(0);
  }
}

std::vector<std::jthread> start_workers() {
  std::vector<std::jthread> threads;
  threads.reserve(thread_count);
  for (int i = 1; i <= thread_count; ++i) threads.emplace_back(work, i);
  return threads;
}

TEST(RecorderThreads, NoEventIsLostWhileAnotherThreadReads) {
  Recorder recorder;
  const Attachment attachment(0, recorder);
  auto threads = start_workers();
  for (int i = 0; i < 50; ++i) {
    memprof::Run run;
    record(0, [&](Recorder& r) { summarise(r, name_of, run); });
    EXPECT_EQ(run.memory.at_peak.value().total(), run.memory.peak_bytes);
  }
  threads.clear();
  memprof::Run run;
  summarise(recorder, name_of, run);
  EXPECT_EQ(run.phases.at(0).allocations, thread_count * steps);
  EXPECT_EQ(run.memory.kv_cache_bytes, 0);
}

TEST(RecorderThreads, RecordersComeAndGoUnderRunningThreads) {
  const auto threads = start_workers();
  for (int i = 0; i < 200; ++i) {
    Recorder recorder;
    int announcements = 0;
    {
      const Attachment attachment(0, recorder);
      attachment.on_out_of_memory([&] { ++announcements; });
      std::this_thread::yield();
    }
    EXPECT_LE(recorder.ledger().peak_bytes(), 100 * thread_count);
    EXPECT_LE(announcements, thread_count * steps);
  }
}

TEST(RecorderThreads, AFailingHookIsCountedAndNotThrown) {
  Recorder recorder;
  const Attachment attachment(0, recorder);
  record(0, [](Recorder&) { throw std::bad_alloc(); });
  memprof::Run run;
  summarise(recorder, name_of, run);
  EXPECT_EQ(run.findings.size(), 1);
}

}  // namespace
}  // namespace memprof::capture

// Real record structs, read by the real cuptiActivityGetNextRecord.
#include "capture/torch/activity_log.hpp"

#include <gtest/gtest.h>

#include "tests/support/activity_buffer.hpp"

namespace memprof::capture {
namespace {

using testing::ActivityBuffer;

constexpr std::uint64_t ms = 1'000'000;

std::uint64_t marker(const char* phase, const char* region = "", std::uint32_t serial = 1) {
  return marker_of(
      {.region = names().region(0, region), .phase = names().phase(phase), .phase_serial = serial});
}

TEST(ActivityLog, JoinsRecordsThatArriveOutOfOrder) {
  ActivityLog log(0);
  log.add_buffer(ActivityBuffer()
                     .kernel("_Z4gemmPf", 3, 7 * ms, 11 * ms)
                     .marker(1, marker("decode", "attention"))
                     .bytes());
  log.add_buffer(ActivityBuffer()
                     .add(CUpti_ActivityAPI{.kind = CUPTI_ACTIVITY_KIND_RUNTIME})
                     .kernel("_Z4gemmPf", 1, 1 * ms, 2 * ms)
                     .kernel("add", 2, 2 * ms, 3 * ms)
                     .copy(4, 4096, 3 * ms, 4 * ms)
                     .marker(2, marker("decode"))
                     .marker(4, marker("decode"))
                     .marker(3, marker("decode", "mlp"))
                     .bytes());
  const Trace trace = log.summarize({});
  const PhaseTrace& decode = trace.phases.at("decode");
  EXPECT_EQ(decode.launches, 3);
  EXPECT_EQ(decode.copies, 1);
  EXPECT_EQ(decode.copied_bytes, 4096);
  EXPECT_DOUBLE_EQ(decode.busy_share, 0.7);
  EXPECT_EQ(decode.top_kernels.at(0).name, "gemm(float*)");
  EXPECT_EQ(decode.top_kernels.at(0).module, "mlp");
  EXPECT_DOUBLE_EQ(decode.top_kernels.at(0).total_ms, 5);
  EXPECT_EQ(trace.run.incomplete_records, 0);
}

TEST(ActivityLog, CountsOverlapOnceAndTheGapBetweenRepetitionsNotAtAll) {
  ActivityLog log(0);
  log.add_buffer(ActivityBuffer()
                     .kernel("a", 1, 1 * ms, 5 * ms)
                     .marker(1, marker("step"))
                     .kernel("b", 2, 2 * ms, 3 * ms)
                     .marker(2, marker("step"))
                     .kernel("a", 3, 90 * ms, 91 * ms)
                     .marker(3, marker("step", "", 2))
                     .bytes());
  const PhaseTrace step = log.summarize({}).phases.at("step");
  EXPECT_DOUBLE_EQ(step.busy_ms, 5);
  EXPECT_DOUBLE_EQ(step.busy_share, 1);
}

TEST(ActivityLog, CountsWhatItCannotUse) {
  ActivityLog log(0);
  log.add_buffer(ActivityBuffer()
                     .kernel("unfinished", 1, 0, 0)
                     .marker(1, marker("step"))
                     .kernel("kineto's", 2, 1, 2)
                     .marker(2, marker("step"), CUPTI_EXTERNAL_CORRELATION_KIND_CUSTOM0)
                     .kernel("another card's", 3, 1, 2, 1)
                     .marker(3, marker("step"))
                     .bytes());
  log.add_dropped(5);
  const Trace trace = log.summarize({});
  EXPECT_TRUE(trace.phases.empty());
  EXPECT_EQ(trace.run.dropped_records, 5);
  EXPECT_EQ(trace.run.incomplete_records, 1);
  EXPECT_EQ(trace.run.unattributed_records, 1);
}

TEST(ActivityLog, FindsThePeakOfDeviceMemoryThatIsNotLibTorchs) {
  ActivityLog log(0);
  log.add_buffer(ActivityBuffer()
                     .allocation(0x300, 50, 4)
                     .allocation(0x100, 100, 1)
                     .allocation(0x200, 20, 2)
                     .allocation(0x100, 100, 3, CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_RELEASE)
                     .allocation(0x9000, 4000, 2)
                     .allocation(0x400, 7000, 2, CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_ALLOCATION,
                                 CUPTI_ACTIVITY_MEMORY_KIND_PINNED)
                     .bytes());
  const std::vector<LiveBlock> segments = {{.address = 0x9000, .bytes = 4000}};
  EXPECT_EQ(log.summarize(segments).run.outside_libtorch_bytes, 120);
}

}  // namespace
}  // namespace memprof::capture

// Every kind of run against LibTorch's own statistics.
#include "models/engine/runner.hpp"

#include <c10/cuda/CUDACachingAllocator.h>
#include <gtest/gtest.h>

#include "models/formats/source.hpp"
#include "virtual_gpu/control.hpp"

namespace memprof::runner {
namespace {

const std::vector<RunnerOptions> option_sets = {
    {},
    {.runtime = Runtime::server},
    {.kv_dtype = KvDtype::int8, .attention = Attention::eager, .logits = Logits::all},
    {.attention = Attention::repeat_kv, .prefill_chunk = 300, .allocator = Allocator::expandable}};

TEST(Runner, EveryRunsEventsAddUpToLibTorchsStatistics) {
  if (c10::cuda::device_count() == 0) GTEST_SKIP() << "no GPU";
  Runner runner(virtual_gpu::control() != nullptr ? virtual_device : "cuda:0",
                [](const std::string&) {});
  for (const char* model : {"gpt2", "qwen2.5-0.5b", "gemma-3-1b", "qwen3.5-0.8b"}) {
    for (const Dtype dtype :
         {Dtype::fp32, Dtype::fp16, Dtype::bf16, Dtype::int8, Dtype::int4, Dtype::fp8}) {
      for (const RunnerOptions& options : option_sets) {
        const memprof::Run run =
            runner
                .answer({.model = DecoderModel{.config = find_preset(model)->config},
                         .workload = {.dtype = dtype,
                                      .batch = 2,
                                      .context = 600,
                                      .new_tokens = 2,
                                      .options = options.resolved()}})
                .run.value();
        ASSERT_EQ(run.status, Status::ok) << run.error.value_or("");
        const auto stats = c10::cuda::CUDACachingAllocator::getDeviceStats(0);
        EXPECT_EQ(run.memory.at_peak.value().total(), run.memory.peak_bytes);
        EXPECT_EQ(run.memory.peak_bytes, stats.requested_bytes[0].peak);
        EXPECT_GE(run.memory.peak_allocated_bytes, run.memory.peak_bytes);
        // The timeline adds up segment events, and the figure is LibTorch's own statistic.
        EXPECT_EQ(std::ranges::max(run.timeline, {}, &TimelinePoint::reserved_bytes).reserved_bytes,
                  run.memory.peak_reserved_bytes);
        if (virtual_gpu::control() != nullptr) {
          EXPECT_EQ(run.warnings, std::vector<std::string>{});
        }
      }
    }
  }
}

}  // namespace
}  // namespace memprof::runner

// Every kind of run against LibTorch's own statistics.
#include "models/engine/runner.hpp"

#include <c10/cuda/CUDACachingAllocator.h>
#include <gtest/gtest.h>

#include <random>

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
          EXPECT_TRUE(run.findings.empty());
        }
      }
    }
  }
}

/// All of a run but its clock.
std::string figures_of(memprof::Run run) {
  for (TimelinePoint& point : run.timeline) point.time_ms = 0;
  return Profile{.runs = {std::move(run)}}.to_json();
}

TEST(Runner, ReplayedLayersGiveEveryByteOfTheFullRun) {
  const virtual_gpu::Control* card = virtual_gpu::control();
  if (card == nullptr) GTEST_SKIP() << "not above the virtual GPU";
  Runner runner(virtual_device, [](const std::string&) {});
  const std::int64_t capacity = runner.ready().device.capacity_bytes.value();
  std::mt19937 random(22);
  const auto one_of = [&]<class T>(std::initializer_list<T> all) {
    return std::data(all)[random() % all.size()];
  };
  std::map<Status, int> outcomes;
  std::array<std::int64_t, 2> launches{};
  for (int round = 0; round < 3; ++round) {
    for (const Preset& preset : presets()) {
      const RunnerOptions options{
          .runtime = one_of({Runtime::transformers, Runtime::server}),
          .kv_cache = one_of({KvCache::dynamic, KvCache::preallocated}),
          .kv_dtype = one_of({KvDtype::model, KvDtype::model, KvDtype::int8, KvDtype::fp8}),
          .attention = one_of({Attention::fused, Attention::repeat_kv, Attention::eager}),
          .logits = one_of({Logits::last, Logits::all}),
          .prefill_chunk = one_of({500, 4096}),
          .allocator = one_of({Allocator::standard, Allocator::expandable})};
      Task task{.model = DecoderModel{.config = preset.config},
                .workload = {.dtype = one_of({Dtype::fp16, Dtype::bf16, Dtype::int8, Dtype::int4}),
                             .batch = one_of({1, 3}),
                             .context = one_of({9, 140, 700}),
                             .new_tokens = one_of({3, 6}),
                             .options = options.resolved()},
                .capacity_bytes = virtual_gpu::uncapped_bytes};
      const auto both = [&] {
        std::array<memprof::Run, 2> runs;
        for (const bool replays : {false, true}) {
          task.replays_layers = replays;
          launches[replays] -= card->launches();
          runs[replays] = runner.answer(task).run.value();
          launches[replays] += card->launches();
        }
        EXPECT_EQ(figures_of(runs[0]), figures_of(runs[1])) << preset.key << ", round " << round;
        ++outcomes[runs[0].status];
        return runs[0].memory;
      };
      const Memory memory = both();
      // So tight that the allocator gives back its cache, or fails.
      task.capacity_bytes = memory.peak_allocated_bytes.value() +
                            memory.outside_allocator_bytes.value() + one_of({0, 40 << 20});
      if (round == 0) both();
    }
  }
  card->set_capacity(capacity);
  EXPECT_GT(outcomes[Status::out_of_memory], 3);
  EXPECT_EQ(outcomes[Status::failed], 0);
  EXPECT_LT(4 * launches[1], launches[0]);
}

}  // namespace
}  // namespace memprof::runner

#include "models/runtimes/timing/roofline.hpp"

#include <gtest/gtest.h>

#include "models/formats/config.hpp"
#include "models/formats/source.hpp"

namespace memprof {
namespace {

Work library_work(const ModelSpec& model, const Workload& workload) {
  return decode_work(model, workload, style_of(workload.options));
}

constexpr Ceilings ceilings = {.bytes_per_s = 1e9, .flops_per_s = 1e12, .operators_per_s = 1e5};

ModelSpec preset(const char* key) { return parse_config(find_preset(key)->config); }

PhaseResult judged(const Work& work, PhaseResult phase = {}) {
  phase.time = {.median_ms = 1000};
  judge_phase(phase, work, ceilings);
  return phase;
}

TEST(Roofline, TheNearestCeilingIsTheVerdict) {
  const PhaseResult phase = judged({.bytes = 8e8, .flops = 1e11});
  EXPECT_EQ(phase.bound, Bound::memory);
  EXPECT_DOUBLE_EQ(phase.roofline.value().bandwidth_share, 0.8);
  EXPECT_DOUBLE_EQ(phase.roofline.value().compute_share, 0.1);
  EXPECT_EQ(judged({.bytes = 1e8, .flops = 7e11}).bound, Bound::compute);
  EXPECT_EQ(judged({.bytes = 1e8, .flops = 1e11}, {.allocations = 60000}).bound, Bound::launch);
}

TEST(Roofline, ATraceDecidesWhetherTheGpuWaitedForTheHost) {
  const Work work{.bytes = 3e8, .flops = 1e11};
  EXPECT_EQ(judged(work, {.trace = PhaseTrace{.launches = 10, .busy_share = 0.54}}).bound,
            Bound::launch);
  EXPECT_EQ(judged(work, {.trace = PhaseTrace{.launches = 60000, .busy_share = 0.9}}).bound,
            Bound::memory);
}

TEST(Cost, DecodeReadsEachWeightOnceAndDoesTwoFlopsWithIt) {
  // Llama-2-7B, less the embedding table, of which a step reads one row.
  constexpr double parameters = 6'738'415'616 - 32000.0 * 4096;
  const Work work = library_work(preset("llama-2-7b"), {.context = 2, .new_tokens = 1});
  EXPECT_NEAR(work.bytes / (2 * parameters), 1, 0.002);
  EXPECT_NEAR(work.flops / (2 * parameters), 1, 0.002);
}

TEST(Cost, OnlyActiveExpertsAreTraffic) {
  // Mixtral's 12.88 B active parameters, less the embedding table.
  const ModelSpec model = preset("mixtral-8x7b");
  EXPECT_NEAR(library_work(model, {.context = 2, .new_tokens = 1}).bytes / 2e9, 12.75, 0.02);
  // Four tokens choose 8 x (1 - (6/8)^4) different experts, which is 5.47.
  EXPECT_NEAR(library_work(model, {.batch = 4, .context = 2, .new_tokens = 1}).bytes / 2e9, 32.3,
              0.1);
}

TEST(Cost, AWindowCapsDecodeTraffic) {
  const ModelSpec model = preset("mistral-7b");
  EXPECT_EQ(library_work(model, {.context = 8192, .new_tokens = 8}).bytes,
            library_work(model, {.context = 32768, .new_tokens = 8}).bytes);
}

TEST(Cost, ARankDoesItsShareOfTheWork) {
  const ModelSpec model = preset("llama-3.1-70b");
  const Work whole = library_work(model, {.context = 4096, .new_tokens = 1});
  const Work share = library_work(model, {.context = 4096, .new_tokens = 1, .options = {.tp = 4}});
  EXPECT_DOUBLE_EQ(4 * share.flops, whole.flops);
  EXPECT_NEAR(4 * share.bytes / whole.bytes, 1, 0.002);
}

TEST(Cost, OnlyWhatIsCachedForEachTokenGrowsWithTheContext) {
  const auto bytes_a_token = [](const char* key) {
    const auto bytes = [&](std::int64_t context) {
      return library_work(
                 preset(key),
                 {.context = context, .new_tokens = 1, .options = {.runtime = Runtime::server}})
          .bytes;
    };
    return bytes(1001) - bytes(1000);
  };
  // Six of 24 layers have a cache, of two heads. And 27 layers have a latent of 512 + 64.
  EXPECT_NEAR(bytes_a_token("qwen3.5-0.8b"), 6 * 2 * 2 * 256 * 2, 0.01);
  EXPECT_NEAR(bytes_a_token("deepseek-v2-lite"), 27 * 576 * 2, 0.01);
}

TEST(Roofline, FindsTheBatchAtWhichDecodeTurnsComputeBound) {
  const ModelSpec model = preset("llama-3.1-8b");
  const Ceilings card{.bytes_per_s = 1e12, .flops_per_s = 50e12};
  Workload workload{.context = 16, .new_tokens = 1};
  // With no cache or activations to move, the turn would be at FLOP/s over bytes/s.
  EXPECT_NEAR(static_cast<double>(compute_bound_batch(model, workload, card).value()), 52, 2);
  workload.context = 32768;
  EXPECT_EQ(compute_bound_batch(model, workload, card), std::nullopt);
}

}  // namespace
}  // namespace memprof

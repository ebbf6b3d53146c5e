// What is worked out from snapshots: verdicts and comparisons.
#include "cli/render/formats/text.hpp"
#include "cli/top/assess.hpp"
#include "cli/top/compare.hpp"
#include "tests/support/helpers.hpp"

namespace memprof::top {
namespace {

using enum Metric;
using ::testing::ElementsAre;

using Values = std::initializer_list<std::pair<Metric, double>>;

Gpu assessed(Values values, const char* name = "card") {
  Snapshot snapshot;
  snapshot.gpu(0).name = name;
  for (const auto& [metric, value] : values) snapshot.gpu(0).readings.set(metric, value);
  Assessor().assess(snapshot);
  return snapshot.gpus[0];
}

TEST(Assess, DecodeIsMemoryBoundAlthoughItsSmsAreFull) {
  const Gpu gpu = assessed({{dram_active, 95}, {sm_active, 97}, {tensor_active, 18}});
  EXPECT_EQ(gpu.workload_class, "memory-bound");
  EXPECT_EQ(gpu.bottleneck.value().kind, "memory");
  EXPECT_FALSE(gpu.bottleneck.value().hint);
  EXPECT_THAT(gpu.bottleneck.value().counters,
              ElementsAre("dram_active_pct", "sm_active_pct", "tensor_active_pct"));
}

TEST(Assess, EveryClassHasItsRule) {
  const auto of = [](double engine, double sm, double tensor, double dram, double fp64 = 0,
                     double pcie = 0) {
    return assessed({{graphics_active, engine},
                     {sm_active, sm},
                     {tensor_active, tensor},
                     {dram_active, dram},
                     {fp64_active, fp64},
                     {pcie_rx, pcie}})
        .workload_class.value();
  };
  EXPECT_EQ(of(1, 1, 0, 1), "idle");
  EXPECT_EQ(of(99, 90, 70, 65), "tensor-heavy");
  EXPECT_EQ(of(99, 60, 20, 30), "tensor");
  EXPECT_EQ(of(99, 60, 0, 30, 40), "fp64");
  EXPECT_EQ(of(1, 1, 0, 1, 0, 5e9), "io");
  EXPECT_EQ(of(99, 30, 0, 55), "memory-bound");
  EXPECT_EQ(of(99, 85, 0, 20), "compute-heavy");
  EXPECT_EQ(of(99, 55, 0, 20), "compute-active");
  EXPECT_EQ(of(99, 35, 0, 45), "memory-active");
  EXPECT_EQ(of(99, 10, 0, 10), "busy-low-sm");
  EXPECT_EQ(of(10, 10, 0, 10), "low");
  EXPECT_EQ(of(30, 30, 0, 20), "mixed");
}

TEST(Assess, SharesOfTimeGiveAHintAndNoRates) {
  const Gpu gpu = assessed({{gpu_util, 99}, {memory_activity, 90}}, "Tesla T4");
  EXPECT_EQ(gpu.bottleneck.value().kind, "memory");
  EXPECT_TRUE(gpu.bottleneck.value().hint);
  EXPECT_FALSE(gpu.readings[dram_rate] || gpu.readings[tensor_rate] || gpu.readings[real_util]);
  EXPECT_FALSE(assessed({{power, 10}}).bottleneck);
  EXPECT_EQ(assessed({{dram_active, 50}}, "Tesla T4").readings[dram_rate], 160e9);
  EXPECT_FALSE(assessed({{dram_active, 50}}, "an unknown card").readings[dram_rate]);
}

TEST(Assess, HealthPrefersTheCardsOwnLimit) {
  EXPECT_FALSE(assessed({{power, 10}}).health);
  EXPECT_EQ(assessed({{temperature, 94}}, "NVIDIA H100").health, "OK");
  EXPECT_EQ(assessed({{temperature, 94}}, "NVIDIA A100").health, "HOT");
  EXPECT_EQ(assessed({{temperature, 88}, {temperature_limit, 87}}, "NVIDIA H100").health, "HOT");
  EXPECT_EQ(assessed({{temperature, 87}, {temperature_margin, 0}}, "NVIDIA H100").health, "HOT");
  EXPECT_EQ(assessed({{temperature, 60}, {memory_temperature, 95}}, "NVIDIA H100").health, "HOT");
  EXPECT_EQ(assessed({{temperature, 99}, {uncorrectable_rows, 1}}).health, "CRIT");
  EXPECT_EQ(assessed({{remap_failures, 1}}).health, "CRIT");
}

TEST(Assess, ReplaysWarnWhileTheyRise) {
  Assessor assessor;
  const auto health_at = [&](double replays) {
    Snapshot snapshot;
    snapshot.gpu(0).readings.set(pcie_replays, replays);
    assessor.assess(snapshot);
    return snapshot.gpus[0].health.value();
  };
  EXPECT_EQ(health_at(500), "OK");
  for (int sample = 0; sample < 10; ++sample) EXPECT_EQ(health_at(501), "WARN");
  EXPECT_EQ(health_at(501), "OK");
}

Snapshot server_with(std::int64_t cache_mib, double started = 1000) {
  Snapshot snapshot{.backend = "nvml"};
  Gpu& gpu = snapshot.gpu(0);
  gpu.uuid = "GPU-a";
  gpu.lists_processes = true;
  gpu.readings.set(memory_used, (4500 + cache_mib) * mib);
  snapshot.processes = {
      {.pid = 7,
       .start_time_unix_s = started,
       .name = "llama-server",
       .kind = Kind::llm,
       .gpus = {{0, (4400 + cache_mib) * mib}},
       .llm = Inspection{
           .figures = {{Bucket::weights, Evidence::load_log, Location::gpu, 4000 * mib},
                       {Bucket::weights, Evidence::load_log, Location::host, 300 * mib},
                       {Bucket::kv_cache, Evidence::load_log, Location::gpu, cache_mib * mib},
                       {Bucket::kv_cache, Evidence::estimate, Location::any, 9 * mib}}}}};
  return snapshot;
}

TEST(Assess, OnlyTheLogsGpuBuffersAreSetAgainstTheMeasurement) {
  Snapshot snapshot = server_with(512);
  Assessor().assess(snapshot);
  EXPECT_EQ(snapshot.processes[0].llm.value().unexplained_gpu_bytes, 400 * mib);
  EXPECT_EQ(snapshot.gpus[0].memory_bytes_by_kind.value().at("llm"), 4912 * mib);
  EXPECT_EQ(snapshot.gpus[0].memory_bytes_by_kind.value().at("unattributed"), 100 * mib);
}

SnapshotComparison compared(const Snapshot& base, const Snapshot& next) {
  return compare_snapshots(parse_json(to_json_line(base)), parse_json(to_json_line(next)),
                           Units::binary);
}

TEST(Compare, ShowsWhichBucketMoved) {
  const SnapshotComparison result = compared(server_with(512), server_with(768, 1001.5));
  EXPECT_EQ(result.largest_growth_bytes, 256 * mib);
  EXPECT_EQ(result.largest_used_bytes, 5268 * mib);
  ASSERT_EQ(result.json["processes"].size(), 1);
  std::vector<std::string> moved;
  for (const OrderedJson& change : result.json["processes"][0]["changes"]) {
    if (change["change_bytes"] == 256 * mib) {
      moved.push_back(change["bucket"].get<std::string>() + ' ' +
                      change["evidence"].get<std::string>());
    }
  }
  EXPECT_THAT(moved, ElementsAre("process measured", "kv_cache load_log"));
  EXPECT_THAT(render::to_text(result.document, false),
              ::testing::ContainsRegex("KV cache on GPU, load log +512 MiB +768 MiB +\\+256 MiB"));
}

TEST(Compare, AReusedPidIsAnotherProcess) {
  const OrderedJson processes =
      compared(server_with(512), server_with(512, 1003)).json["processes"];
  ASSERT_EQ(processes.size(), 2);
  EXPECT_EQ(processes[0]["status"], "gone");
  EXPECT_EQ(processes[1]["status"], "appeared");
}

TEST(Compare, WhatOneSideDoesNotKnowIsNoChange) {
  Snapshot stale = server_with(512);
  stale.gpus[0] = stale_copy(stale.gpus[0], "lost");
  stale.processes.clear();
  const SnapshotComparison result = compared(server_with(512), stale);
  EXPECT_TRUE(result.json["gpus"][0]["changes"][0]["change_bytes"].is_null());
  EXPECT_FALSE(result.largest_growth_bytes);
  EXPECT_EQ(result.json["processes"][0]["status"], "unpaired");
  EXPECT_TRUE(result.json["processes"][0]["changes"][0]["change_bytes"].is_null());
}

TEST(Compare, RefusesWhatCannotBeCompared) {
  Snapshot other = server_with(512);
  other.gpus[0].uuid = "GPU-b";
  EXPECT_INPUT_ERROR(compared(server_with(512), other), "different cards");
  other.gpus[0].index = 1;
  EXPECT_INPUT_ERROR(compared(server_with(512), other), "no GPU in common");
  other.simulated = true;
  EXPECT_INPUT_ERROR(compared(server_with(512), other), "simulated");
  const Json profile = parse_json(R"({"format": "memprof.profile"})");
  EXPECT_FALSE(is_snapshot(profile) || is_snapshot(parse_json("[1]")));
  EXPECT_INPUT_ERROR(compare_snapshots(profile, profile, Units::si), "the base snapshot");
}

}  // namespace
}  // namespace memprof::top

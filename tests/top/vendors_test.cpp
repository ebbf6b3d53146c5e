// The text of other vendors' drivers, and of Windows.
#include "cli/top/assess.hpp"
#include "cli/top/formats/fdinfo.hpp"
#include "cli/top/formats/log_reader.hpp"
#include "cli/top/host/process_table.hpp"
#include "cli/top/sources/wsl_sizes.hpp"
#include "tests/support/helpers.hpp"

namespace memprof::top {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Pair;

TEST(Fdinfo, ResidentSizesCountOnceInEveryUnit) {
  const DrmClient client = parse_fdinfo(
      "drm-memory-vram:\t9 KiB\ndrm-total-vram:\t70 MiB\ndrm-resident-vram:\t2 MiB\n"
      "drm-resident-vram1: 512\ndrm-memory-gtt: \t4 KiB\ndrm-memory-cpu: 1 MiB\n");
  EXPECT_EQ(client.vram_bytes, 2 * mib + 512);
  EXPECT_EQ(client.shared_bytes, 4 * kib);
  EXPECT_FALSE(parse_fdinfo("drm-resident-local0: 1 MiB\ndrm-resident-local1: 1 GB").vram_bytes);
  EXPECT_FALSE(parse_fdinfo("drm-resident-system0: 1 MiB").vram_bytes);
}

TEST(Fdinfo, LoadIsBusyTimeOverAnEnginesCapacityAndNeverGoesBack) {
  Engines first = parse_fdinfo("drm-engine-video: 1000000000 ns").engines;
  Engines second = parse_fdinfo(
                       "drm-engine-capacity-video: 2\ndrm-engine-video: 3000000000 ns\n"
                       "drm-engine-gfx: 500000000 ns")
                       .engines;
  EXPECT_THAT(engine_loads(first, second, 2), ElementsAre(Pair("gfx", 25), Pair("video", 50)));
  EXPECT_THAT(engine_loads(second, first, 1), ElementsAre(Pair("video", 0)));
  EXPECT_EQ(first["video"].busy, 3e9);
}

constexpr const char* two_chip_board =
    "| NPU Name    | Health       | Power(W) Temp(C) Hugepages-Usage(page)|\n"
    "| Chip Phy-ID | Bus-Id       | AICore(%) Memory-Usage(MB) HBM-Usage(MB) |\n"
    "| 2 Ascend910 | OK           | 170.5 36 0 / 0 |\n"
    "| 0 4         | 0000:9D:00.0 | 3 0 / 0 3000 / 65536 |\n"
    "| 2 Ascend910 | Critical     | - 37 0 / 0 |\n"
    "| 1 5         | 0000:9F:00.0 | 90 0 / 0 60000/ 65536 |\n"
    "| NPU Chip | Process id | Process name | Process memory(MB) | Process id in container |\n"
    "| 2 1      | 4000       |              | 57000              | 12 |\n";

TEST(NpuSmi, EachChipOfABoardIsAGpu) {
  Snapshot sample = read_log(two_chip_board).at(0);
  Assessor().assess(sample);
  EXPECT_THAT(sample.warnings, IsEmpty());
  const Gpu& second = sample.gpus.at(1);
  EXPECT_EQ(second.index, 5);
  EXPECT_EQ(second.readings[Metric::memory_used], 60000.0 * mib);
  EXPECT_FALSE(second.readings[Metric::power]);
  EXPECT_EQ(second.health, "CRIT");
  EXPECT_EQ(sample.processes.at(0).use_of(5)->memory_bytes, 57000 * mib);
  EXPECT_EQ(read_log(std::string(two_chip_board) + two_chip_board).size(), 2);
}

TEST(NpuSmi, ChipsWithDdrAndTheLayoutWithNoChipColumn) {
  const Gpu ddr = read_log(
                      "| NPU Name | Health | Power(W) Temp(C) Hugepages-Usage(page) |\n"
                      "| Chip Device | Bus-Id | AICore(%) Memory-Usage(MB) |\n"
                      "| 32768 310P3 | OK | NA 42 15 / 15 |\n| 0 1 | NA | 7 1000 / 21000 |\n")
                      .at(0)
                      .gpus.at(0);
  EXPECT_EQ(ddr.index, 1);
  EXPECT_EQ(ddr.readings[Metric::memory_total], 21000.0 * mib);
  const Snapshot newer =
      read_log(
          "| NPU ID | Name | Health | Power(W) Temp(C) Hugepages-Usage(page) |\n"
          "| | | Bus-Id | NPU Util(%) Memory-Usage(MB) HBM-Usage(MB) |\n"
          "| 3 | Ascend950PR | OK | 200.5 60 0 / 0 |\n| | | NA | 40 0 5000 / 131072 |\n"
          "| NPU ID | Process id | Process name | Process memory(MB) |\n| 3 | 7 | a b | 90 |\n")
          .at(0);
  EXPECT_EQ(newer.gpus.at(0).readings[Metric::gpu_util], 40);
  EXPECT_EQ(newer.processes.at(0).name, "a b");
  EXPECT_EQ(newer.processes.at(0).use_of(3)->memory_bytes, 90 * mib);
}

TEST(NpuSmi, ALostLineNeverGivesOneChipAnothersFigures) {
  const std::string whole = two_chip_board;
  for (const char* lost : {"| 2 Ascend910 | OK", "| 0 4 ", "| 2 Ascend910 | Critical", "| 1 5 "}) {
    std::string text = whole;
    const std::size_t start = text.find(lost);
    text.erase(start, text.find('\n', start) + 1 - start);
    const Snapshot sample = read_log(text).at(0);
    ASSERT_EQ(sample.gpus.size(), 1) << lost;
    EXPECT_EQ(sample.gpus[0].readings[Metric::temperature], 32 + sample.gpus[0].index);
    EXPECT_FALSE(sample.warnings.empty());
  }
}

TEST(Health, ACardWithNoLimitOfItsOwnHasItsVendors) {
  Snapshot snapshot;
  snapshot.gpu(1).vendor = "amd";
  for (const int index : {0, 1}) snapshot.gpu(index).readings.set(Metric::temperature, 95);
  Assessor().assess(snapshot);
  EXPECT_EQ(snapshot.gpus[0].health, "HOT");
  EXPECT_EQ(snapshot.gpus[1].health, "OK");
}

TEST(ProcessTable, AProcessThatEndsAfterItsDescriptorsWereReadIsLeftOut) {
  std::vector<Process> processes = {{.pid = 1 << 23, .match = Match::exact},
                                    {.pid = getpid(), .match = Match::exact}};
  ProcessTable().describe(processes, {}, 0);
  ASSERT_EQ(processes.size(), 1);
  EXPECT_GT(processes[0].ram_bytes, 0);
}

class Wsl : public ::testing::Test {
 protected:
  /// Each process's MiB with its mark, when WSL holds `machine_mib` of a card that has 900 in use.
  std::vector<std::string> sizes(std::int64_t machine_mib, const std::vector<int>& pids) {
    Snapshot snapshot;
    snapshot.gpu(0).name = "RTX";
    snapshot.gpu(0).readings.set(Metric::memory_used, 900 * mib);
    for (const int pid : pids) snapshot.process(pid).gpus.push_back({.index = 0});
    for (Process& process : snapshot.processes) {
      if (process.pid == display_server) process.kind = Kind::graphics;
    }
    std::vector<WindowsAdapter> adapters = others;
    adapters.push_back({"RTX", 900 * mib, {{77, {machine_mib * mib, 0}}}});
    wsl_.assign(adapters, snapshot);
    std::vector<std::string> found;
    for (const Process& process : snapshot.processes) {
      const GpuUse& use = process.gpus[0];
      found.push_back(use.host_match ? std::to_string(use.memory_bytes.value() / mib) + ' ' +
                                           spelled(*use.host_match)
                                     : "none");
      if (process.pid == display_server) continue;
      EXPECT_EQ(snapshot.warnings.empty(), use.memory_bytes.has_value());
    }
    return found;
  }

  static constexpr int display_server = 23;
  std::vector<WindowsAdapter> others;

 private:
  WslSizes wsl_;
};

TEST_F(Wsl, OneProcessIsMatchedAndALaterOneGetsTheGrowthByGuess) {
  EXPECT_THAT(sizes(100, {5}), ElementsAre("100 matched"));
  EXPECT_THAT(sizes(700, {4, 5}), ElementsAre("600 guessed", "100 guessed"));
  EXPECT_THAT(sizes(650, {4}), ElementsAre("650 matched"));
  EXPECT_THAT(sizes(50, {3, 4}), ElementsAre("none", "none")) << "the older one has shrunk";
}

TEST_F(Wsl, WhatCannotBeToldIsNullOrAGuess) {
  EXPECT_THAT(sizes(700, {4, 5}), ElementsAre("none", "none"));
  EXPECT_THAT(sizes(5000, {4}), ElementsAre("none")) << "more than the card has in use";
  EXPECT_THAT(sizes(700, {4, display_server}), ElementsAre("700 guessed", "none"));
  others = {{"RTX", 20 * mib, {{77, {10 * mib, 0}}}}};
  EXPECT_THAT(sizes(700, {4}), ElementsAre("700 guessed"));
}

TEST(WindowsCounters, AMachinesRowsAddUpAndADamagedAdapterIsLeftOut) {
  const std::vector<WindowsAdapter> adapters = parse_windows_counters(
      "name|00000001000000ab|RTX\r\nadapter|luid_0x00000001_0x000000AB_phys_0|90\r\n"
      "machine|pid_7_luid_0x00000001_0x000000AB_phys_0|30|1\r\n"
      "machine|pid_7_luid_0x00000001_0x000000AB_phys_0#1|40|2\r\n"
      "adapter|luid_0x0_0x2_phys_0|5\r\nmachine|pid_7_luid_0x0_0x2_phys_0||\r\n");
  ASSERT_EQ(adapters.size(), 1);
  EXPECT_THAT(adapters[0].name, HasSubstr("RTX"));
  EXPECT_EQ(adapters[0].machines.at(7).vram_bytes, 70);
}

}  // namespace
}  // namespace memprof::top

#include "cli/top/formats/dcgm_fields.hpp"

#include <algorithm>
#include <cmath>

#include "cli/top/formats/scan.hpp"
#include "hardware/nvml.hpp"

namespace memprof::top {
namespace {

using enum Metric;

constexpr double ratio = 100;

constexpr auto fields = std::to_array<DcgmField>({
    {100, "DEV_SM_CLOCK", "SMCLK", sm_clock},
    {101, "DEV_MEM_CLOCK", "MMCLK", memory_clock},
    {112, "DEV_CLOCKS_EVENT_REASONS DEV_CLOCK_THROTTLE_REASONS", "DVCCTR", {}},
    {140, "DEV_MEMORY_TEMP DEV_MEMORY_TEMP_CELSIUS", "MMTMP MTMP", memory_temperature},
    {150, "DEV_GPU_TEMP DEV_GPU_TEMP_CELSIUS", "TMPTR GTMP", temperature},
    {151, "DEV_MEM_MAX_OP_TEMP", "GMMOT", memory_temperature_limit},
    {152, "DEV_GPU_MAX_OP_TEMP", "GGMOT", temperature_limit},
    {155, "DEV_POWER_USAGE DEV_BOARD_POWER_WATTS", "POWER", power},
    {156, "DEV_TOTAL_ENERGY_CONSUMPTION", "TOTEC", energy, 1e-3},
    {164, "DEV_ENFORCED_POWER_LIMIT DEV_BOARD_POWER_LIMIT_ENFORCED_WATTS", "EPLMT", power_limit},
    {191, "DEV_FAN_SPEED", "FANSP", fan},
    {202, "DEV_PCIE_REPLAY_COUNTER DEV_PCIE_REPLAY_TOTAL", "RPCTR PCIRP", pcie_replays},
    {203, "DEV_GPU_UTIL", "GPUTL", gpu_util},
    {204, "DEV_MEM_COPY_UTIL", "MCUTL", memory_activity},
    {206, "DEV_ENC_UTIL", "ECUTL", encoder},
    {207, "DEV_DEC_UTIL", "DCUTL", decoder},
    {250, "DEV_FB_TOTAL", "FBTTL", memory_total, mib},
    {251, "DEV_FB_FREE", "FBFRE", memory_free, mib},
    {252, "DEV_FB_USED", "FBUSD", memory_used, mib},
    {253, "DEV_FB_RESERVED", "FBRSV", memory_reserved, mib},
    {393, "DEV_UNCORRECTABLE_REMAPPED_ROWS DEV_ROW_REMAP_UNCORRECTABLE_TOTAL", "URMPS",
     uncorrectable_rows},
    {395, "DEV_ROW_REMAP_FAILURE DEV_ROW_REMAP_FAILED", "RRF", remap_failures},
    {1001, "PROF_GR_ENGINE_ACTIVE PROF_GR_ENGINE_UTIL_RATIO", "GRACT", graphics_active, ratio},
    {1002, "PROF_SM_ACTIVE PROF_SM_UTIL_RATIO", "SMACT", sm_active, ratio},
    {1003, "PROF_SM_OCCUPANCY PROF_SM_OCCUPANCY_RATIO", "SMOCC", sm_occupancy, ratio},
    {1004, "PROF_PIPE_TENSOR_ACTIVE PROF_TENSOR_UTIL_RATIO", "TENSO", tensor_active, ratio},
    {1005, "PROF_DRAM_ACTIVE PROF_DRAM_UTIL_RATIO", "DRAMA DRACT", dram_active, ratio},
    {1006, "PROF_PIPE_FP64_ACTIVE PROF_FP64_UTIL_RATIO", "FP64A", fp64_active, ratio},
    {1007, "PROF_PIPE_FP32_ACTIVE PROF_FP32_UTIL_RATIO", "FP32A", fp32_active, ratio},
    {1008, "PROF_PIPE_FP16_ACTIVE PROF_FP16_UTIL_RATIO", "FP16A", fp16_active, ratio},
    {1009, "PROF_PCIE_TX_BYTES", "PCITX", pcie_tx},
    {1010, "PROF_PCIE_RX_BYTES", "PCIRX", pcie_rx},
    {1011, "PROF_NVLINK_TX_BYTES", "NVLTX", nvlink_tx},
    {1012, "PROF_NVLINK_RX_BYTES", "NVLRX", nvlink_rx},
    // Newer exporters convert these to the unit in their names.
    {0, "DEV_SM_CLOCK_HERTZ", "", sm_clock, 1e-6},
    {0, "DEV_MEMORY_CLOCK_HERTZ", "", memory_clock, 1e-6},
    {0, "DEV_GPU_ENERGY_JOULES_TOTAL", "", energy},
    {0, "DEV_GPU_UTIL_RATIO", "", gpu_util, ratio},
    {0, "DEV_MEMORY_UTIL_RATIO", "", memory_activity, ratio},
    {0, "DEV_ENC_UTIL_RATIO", "", encoder, ratio},
    {0, "DEV_DEC_UTIL_RATIO", "", decoder, ratio},
    {0, "DEV_FB_CAPACITY_BYTES", "", memory_total},
    {0, "DEV_FB_FREE_BYTES", "", memory_free},
    {0, "DEV_FB_USED_BYTES", "", memory_used},
    {0, "DEV_FB_RESERVED_BYTES", "", memory_reserved},
});

/// The codes for blank, not found, not supported and not permitted, in each of DCGM's types.
bool is_blank(const DcgmField& field, double value) {
  constexpr double int32_blank = 0x7ffffff0;
  constexpr double double_blank = 0x1p47;
  // Traffic, energy and the converted fields are 64-bit, and pass through the 32-bit codes in
  // earnest.
  const bool wide = field.id == 0 || field.id == 156 || field.id >= 1009;
  return value >= double_blank || (!wide && value >= int32_blank && value < int32_blank + 16);
}

}  // namespace

std::span<const DcgmField> dcgm_fields() { return fields; }

const DcgmField* find_dcgm_field(std::string_view name) {
  const bool is_long = name.starts_with("DCGM_FI_");
  if (is_long) name = after(name, "DCGM_FI_");
  for (const DcgmField& field : fields) {
    const std::string_view list = is_long ? field.names : field.short_names;
    if (contains(list, name) && std::ranges::count(words_of(list), name) > 0) return &field;
  }
  return nullptr;
}

bool set_dcgm_value(Instance& instance, const DcgmField& field, double value) {
  return is_blank(field, value) || !field.metric || !is_of_instance(*field.metric) ||
         instance.readings.set(*field.metric, value * field.scale);
}

bool set_dcgm_value(Gpu& gpu, const DcgmField& field, double value) {
  if (is_blank(field, value)) return true;
  if (field.metric) return gpu.readings.set(*field.metric, value * field.scale);
  if (value < 0) return false;
  gpu.throttled_by = nvml::throttle_causes(std::llround(value));
  return true;
}

}  // namespace memprof::top

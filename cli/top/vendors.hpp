// What differs between the makers of cards.
#pragma once

#include <algorithm>
#include <array>
#include <string_view>

namespace memprof::top {

struct Vendor {
  /// As Gpu::vendor spells it.
  std::string_view key;
  /// For a card that does not give its own.
  double temperature_limit_c;
  double memory_temperature_limit_c;
  /// What replays a sequence of kernels with one launch.
  const char* graphs;
  /// How to get more from its matrix units.
  const char* precision_hint;
};

inline constexpr auto vendors = std::to_array<Vendor>({
    {"nvidia", 90, 93, "CUDA graphs",
     "If tensor activity is low, use FP16 or BF16; if it is high, FP8 where the card has it."},
    {"amd", 100, 100, "HIP graphs",
     "Use FP16 or BF16 for the matrix cores, and FP8 where the card has it."},
    {"intel", 100, 100, "SYCL graphs", "Use FP16, BF16 or INT8 for the XMX engines."},
    {"huawei", 100, 100, "ACL graphs", "Use FP16, BF16 or INT8 for the cube units."},
    // For a vendor that a later memprof has recorded.
    {"", 90, 93, "graphs", "Use FP16 or BF16."},
});

inline const Vendor& vendor_of(std::string_view key) {
  return *std::ranges::find(vendors.begin(), vendors.end() - 1, key, &Vendor::key);
}

}  // namespace memprof::top

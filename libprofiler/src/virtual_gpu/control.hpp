// What a process can ask of the virtual GPU that was preloaded into it.
#pragma once

#include <dlfcn.h>

#include <cstdint>
#include <string_view>

#include "virtual_gpu/memory_event.hpp"

namespace memprof::virtual_gpu {

/// Describes the card as "MAJOR.MINOR,MULTIPROCESSORS,CAPACITY_BYTES,OUTSIDE_BYTES,NAME", and
/// perhaps ";GB_PER_S" for its memory's bandwidth.
inline constexpr const char* card_variable = "MEMPROF_VIRTUAL_GPU";

/// How many such cards there are, if not one.
inline constexpr const char* count_variable = "MEMPROF_VIRTUAL_GPU_COUNT";
inline constexpr int most_cards = 16;

/// What the driver takes of a card as a program goes on, as "NAME=BYTES NAME=BYTES". The names are
/// those of hardware/driver_costs.json. Without it, the card's OUTSIDE_BYTES are all.
inline constexpr const char* costs_variable = "MEMPROF_VIRTUAL_GPU_COSTS";

/// The capacity of an "uncapped" card.
inline constexpr std::int64_t uncapped_bytes = std::int64_t{16} << 40;
/// That on which `exec` reruns a program. Expandable segments reserve this many addresses for each
/// stream, so it cannot be much more.
inline constexpr std::int64_t roomy_card_bytes = std::int64_t{2} << 40;

/// The status with which a process stops on a call that the virtual GPU cannot stand in for.
inline constexpr int unsupported_status = 125;

/// Whether cards of this kind are joined by NVLink: the data centre's are, on their SXM boards.
constexpr bool has_nvlink(std::int64_t compute_capability, std::string_view name) {
  return (compute_capability == 80 || (compute_capability >= 90 && compute_capability < 120)) &&
         name.find("PCI") == std::string_view::npos && name.find("NVL") == std::string_view::npos;
}

struct Control {
  void (*set_capacity)(std::int64_t bytes);
  /// Kernels and cuBLAS calls since the process started.
  std::int64_t (*launches)();
  /// Copies to the host since the process started. Each was answered with zeros.
  std::int64_t (*read_backs)();
};

/// Null unless this process runs above the virtual GPU.
inline const Control* control() {
  return static_cast<const Control*>(dlsym(RTLD_DEFAULT, "memprof_virtual_gpu_control"));
}

/// Sends this process's events to `listener`, or with null to nobody. False on a real card.
inline bool listen(MemoryListener listener) {
  void* found = dlsym(RTLD_DEFAULT, "memprof_virtual_gpu_listen");
  return found != nullptr && reinterpret_cast<bool (*)(MemoryListener)>(found)(listener);
}

}  // namespace memprof::virtual_gpu

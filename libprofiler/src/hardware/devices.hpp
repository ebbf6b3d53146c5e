// The devices that --gpu, --gpu-memory and --device name.
#pragma once

#include <variant>

#include "hardware/catalogue.hpp"
#include "memprof/run.hpp"

namespace memprof {

struct CpuDevice {};
struct CudaDevice {
  std::int64_t index = 0;
};
/// A Gpu is a virtual one.
using DeviceChoice = std::variant<Gpu, CudaDevice, CpuDevice>;

enum class CardRange : std::uint8_t {
  virtual_gpu,  ///< One card, of those that the virtual GPU can present.
  any_machine,  ///< Older cards too, and several as A+B.
};

/// Virtual GPUs, or one real device, or nothing if none is named. Throws InputError.
std::vector<DeviceChoice> choose_devices(const std::vector<std::string>& gpus,
                                         std::optional<std::int64_t> gpu_memory_bytes,
                                         const std::string& device,
                                         CardRange range = CardRange::virtual_gpu);

/// This machine's cards as --gpu would name them, in CUDA's order. Empty if it has none. Throws
/// InputError for one that the catalogue lacks.
std::string own_machine();

/// What stands in where no device is named and no real GPU can be used.
inline const Gpu& fallback_gpu() { return find_gpu("t4"); }

/// The catalogue's key, "cuda:N" or "cpu".
std::string key_of(const DeviceChoice& device);

/// Names the virtual GPUs whose CUDA context nobody measured, if there are any.
std::optional<std::string> derived_context_note(const std::vector<DeviceChoice>& devices);
/// Adds that note to a run on such a card, once.
void note_derived_context(Run& run, const DeviceChoice& device);

/// As the virtual GPU's library reads it.
std::string describe_card(const Gpu& gpu);

/// Makes the programs that this process starts run above that card. Throws InputError.
void preload_virtual_gpu(const std::string& card);

}  // namespace memprof

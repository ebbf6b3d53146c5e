#include "hardware/devices.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>

#include "base/os/installation.hpp"
#include "base/os/preload.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "hardware/card_file.hpp"
#include "memprof/error.hpp"
#include "virtual_gpu/control.hpp"

namespace memprof {
namespace {

constexpr std::int64_t last_cuda_device = 63;

DeviceChoice read_real_device(const std::string& text) {
  const std::string device = lower_case(trimmed(text));
  if (device == "cpu") return CpuDevice{};
  if (device == "cuda") return CudaDevice{};
  if (!device.starts_with("cuda:")) {
    throw InputError(
        unknown_name("device", text, std::vector<std::string>{"cpu", "cuda", "cuda:N"}) +
        " (for a virtual card, use --gpu)");
  }
  const std::int64_t index = parse_count(device.substr(5), "the CUDA device's number");
  check_range("the CUDA device's number", index, 0, last_cuda_device);
  return CudaDevice{.index = index};
}

Gpu resized(Gpu gpu, std::int64_t capacity_bytes) {
  if (capacity_bytes <= gpu.outside_allocator_bytes ||
      capacity_bytes > virtual_gpu::uncapped_bytes) {
    throw InputError(fmt::format(
        "--gpu-memory is {}, and must be above the {} of the {}'s CUDA context and at most {}",
        format_size(capacity_bytes), format_size(gpu.outside_allocator_bytes), gpu.key,
        format_size(virtual_gpu::uncapped_bytes)));
  }
  gpu.capacity_bytes = capacity_bytes;
  return gpu;
}

}  // namespace

std::vector<DeviceChoice> choose_devices(const std::vector<std::string>& gpus,
                                         std::optional<std::int64_t> gpu_memory_bytes,
                                         const std::string& device) {
  if (!trimmed(device).empty()) {
    const DeviceChoice real = read_real_device(device);
    if (gpus.empty() && !gpu_memory_bytes) return {real};
    throw InputError("--gpu and --gpu-memory describe a virtual card; leave out --device, or them");
  }
  if (gpus.empty() && gpu_memory_bytes) return {resized(fallback_gpu(), *gpu_memory_bytes)};
  std::vector<DeviceChoice> devices;
  for (const std::string& key : gpus) {
    const Gpu gpu =
        names_card_file(key) ? read_card_file(std::string(trimmed(key))) : find_gpu(key);
    if (std::ranges::count(devices, gpu.key, key_of) == 0)
      devices.emplace_back(gpu_memory_bytes ? resized(gpu, *gpu_memory_bytes) : gpu);
  }
  return devices;
}

std::string key_of(const DeviceChoice& device) {
  if (const auto* gpu = std::get_if<Gpu>(&device)) return gpu->key;
  const auto* cuda = std::get_if<CudaDevice>(&device);
  return cuda != nullptr ? fmt::format("cuda:{}", cuda->index) : "cpu";
}

std::optional<std::string> derived_context_note(const std::vector<DeviceChoice>& devices) {
  std::vector<std::string> keys;
  for (const DeviceChoice& device : devices) {
    const auto* gpu = std::get_if<Gpu>(&device);
    if (gpu != nullptr && gpu->context_is_derived()) keys.push_back(gpu->key);
  }
  if (keys.empty()) return std::nullopt;
  return fmt::format("The CUDA context's size on {} is derived from other cards.", joined(keys));
}

void note_derived_context(Run& run, const DeviceChoice& device) {
  const auto note = derived_context_note({device});
  if (note && std::ranges::count(run.notes, *note) == 0) run.notes.push_back(*note);
}

std::string describe_card(const Gpu& gpu) {
  return fmt::format("{}.{},{},{},{},{};{}", gpu.compute_capability / 10,
                     gpu.compute_capability % 10, gpu.multiprocessors, gpu.capacity_bytes,
                     gpu.outside_allocator_bytes, gpu.name, gpu.bandwidth_gb_per_s);
}

void preload_virtual_gpu(const std::string& card) {
  setenv(virtual_gpu::card_variable, card.c_str(), 1);
  preload(private_folder() / "virtual-gpu", "libmemprof_virtual_gpu.so");
}

}  // namespace memprof

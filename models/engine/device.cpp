#include "models/engine/device.hpp"

#include <ATen/Context.h>
#include <ATen/cuda/CUDAContextLight.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <fmt/format.h>
#include <sys/resource.h>

#include <bit>
#include <fstream>

#include "base/os/host.hpp"
#include "base/text.hpp"
#include "hardware/nvml.hpp"
#include "models/workers/protocol.hpp"
#include "virtual_gpu/control.hpp"

namespace memprof::runner {
namespace {

constexpr int oldest_capability = 75;

/// Makes a run that outgrows the RAM fail in its own allocation, and not in the kernel's OOM
/// killer.
void limit_host_memory() {
  std::ofstream("/proc/self/oom_score_adj") << 1000;
  const auto available = available_host_bytes();
  const auto held = process_status_bytes("VmData");
  rlimit limit{};
  if (!available || !held || getrlimit(RLIMIT_DATA, &limit) != 0) return;
  limit.rlim_cur = std::min<rlim_t>(limit.rlim_cur, *available + *held);
  setrlimit(RLIMIT_DATA, &limit);
}

std::optional<std::string> why_cuda_is_unusable(int index) {
  int driver = 0;
  cudaDriverGetVersion(&driver);
  if (driver == 0) return "no NVIDIA driver was found";
  if (driver / 1000 < CUDART_VERSION / 1000) {
    return fmt::format("the driver is too old: it supports CUDA {}.{}, and memprof needs CUDA {}",
                       driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000);
  }
  int count = 0;
  cudaError_t error = cudaGetDeviceCount(&count);
  if (error == cudaSuccess && index >= count) {
    return fmt::format("there is no such device: CUDA sees {}, numbered from 0", count);
  }
  cudaDeviceProp card{};
  if (error == cudaSuccess) error = cudaGetDeviceProperties(&card, index);
  if (error == cudaSuccess && card.major * 10 + card.minor < oldest_capability) {
    return fmt::format("the {} has compute capability {}.{}, and CUDA 13 starts at 7.5", card.name,
                       card.major, card.minor);
  }
  if (error == cudaSuccess) error = cudaSetDevice(index);
  if (error != cudaSuccess) return fmt::format("CUDA says: {}", cudaGetErrorString(error));
  return std::nullopt;
}

}  // namespace

std::optional<std::string> why_unusable(const std::string& name) {
  if (name == "cpu") return std::nullopt;
  if (name != virtual_device) return why_cuda_is_unusable(c10::Device(name).index());
  if (virtual_gpu::control() == nullptr) return "the virtual GPU's library did not load";
  return std::nullopt;
}

c10::Device open_device(const std::string& name) {
  const c10::Device device(name == virtual_device ? "cuda:0" : name);
  if (device.is_cpu()) {
    limit_host_memory();
    return device;
  }
  at::globalContext().lazyInitDevice(c10::kCUDA);
  c10::cuda::set_device(device.index());
  // cuDNN's attention cannot run on the virtual GPU, and plans anew for each length of the cache.
  at::globalContext().setSDPUseCuDNN(false);
  return device;
}

void reset_allocator(c10::Device device, Allocator allocator) {
  if (!device.is_cuda()) return;
  c10::cuda::device_synchronize();
  at::cuda::clearCublasWorkspaces();
  c10::cuda::CUDACachingAllocator::emptyCache();
  c10::CachingAllocator::setAllocatorSettings(allocator == Allocator::expandable
                                                  ? "expandable_segments:True"
                                                  : "expandable_segments:False");
}

std::string uuid_of(c10::Device device) {
  const cudaUUID_t uuid = at::cuda::getDeviceProperties(device.index())->uuid;
  return nvml::format_uuid(std::bit_cast<std::array<unsigned char, 16>>(uuid));
}

std::string first_line(const std::exception& error) {
  const auto* torch_error = dynamic_cast<const c10::Error*>(&error);
  return split_at(torch_error != nullptr ? torch_error->what_without_backtrace() : error.what(),
                  '\n')[0];
}

}  // namespace memprof::runner

#include "hardware/devices.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <ranges>

#include "base/os/installation.hpp"
#include "base/os/preload.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "hardware/card_file.hpp"
#include "hardware/nvml_library.hpp"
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

Gpu read_machine(const std::string& text, std::optional<std::int64_t> card_bytes, CardRange range) {
  // llama.cpp's GGML_CUDA_MAX_DEVICES, less one for the host among its back ends.
  constexpr std::int64_t most_cards = 15;
  std::vector<std::string> names;
  for (const std::string& part : is_file(text) ? std::vector{text} : split_at(text, '+')) {
    // As 2x3090.
    const std::string_view name = trimmed(part);
    const bool has_count =
        name.size() > 2 && name[0] >= '1' && name[0] <= '9' && name[1] == 'x' && !is_file(part);
    names.insert(names.end(), has_count ? name[0] - '0' : 1,
                 has_count ? std::string(name.substr(2)) : part);
  }
  check_range("the number of cards in a machine", std::ssize(names), 1, most_cards);
  std::vector<Gpu> cards;
  for (const std::string& name : names) {
    const Gpu card =
        names_card_file(name) ? read_card_file(std::string(trimmed(name))) : find_gpu(name);
    cards.push_back(card_bytes ? resized(card, *card_bytes) : card);
  }
  Gpu machine = cards[0];
  if (range == CardRange::virtual_gpu && machine.compute_capability < least_virtual_capability) {
    throw InputError(fmt::format(
        "the GPU {} is supported for GGUF models alone: CUDA 13, which the rest of memprof runs "
        "on, dropped every card before the T4 (compute capability 7.5)",
        in_quotes(text)));
  }
  if (cards.size() == 1) return machine;
  if (range == CardRange::virtual_gpu)
    throw InputError(
        in_quotes(text) +
        " is a machine for GGUF models; other runtimes share like cards, by --tp or --gpu-count");
  for (const Gpu& card : cards | std::views::drop(1)) {
    machine.key += "+" + card.key;
    machine.name += " + " + card.name;
    machine.capacity_bytes += card.capacity_bytes;
    machine.outside_allocator_bytes += card.outside_allocator_bytes;
  }
  machine.cards = std::move(cards);
  return machine;
}

}  // namespace

std::vector<DeviceChoice> choose_devices(const std::vector<std::string>& gpus,
                                         std::optional<std::int64_t> gpu_memory_bytes,
                                         const std::string& device, CardRange range) {
  if (!trimmed(device).empty()) {
    const DeviceChoice real = read_real_device(device);
    if (gpus.empty() && !gpu_memory_bytes) return {real};
    throw InputError("--gpu and --gpu-memory describe a virtual card; leave out --device, or them");
  }
  if (gpus.empty() && gpu_memory_bytes) return {resized(fallback_gpu(), *gpu_memory_bytes)};
  std::vector<DeviceChoice> devices;
  for (const std::string& key : gpus) {
    const Gpu gpu = read_machine(key, gpu_memory_bytes, range);
    if (std::ranges::count(devices, gpu.key, key_of) == 0) {
      devices.emplace_back(gpu);
    } else if (range == CardRange::any_machine) {
      throw InputError(fmt::format(
          "--gpu names {0} twice, and a comma is a choice; for a machine with both, write {0}+{0}",
          gpu.key));
    }
  }
  return devices;
}

std::string own_machine() {
  unsigned count = 0;
  if (nvml::library() == nullptr || NVML_CALL(nvmlInit_v2) != NVML_SUCCESS) return "";
  NVML_CALL(nvmlDeviceGetCount_v2, &count);
  std::vector<const Gpu*> cards;
  for (unsigned index = 0; index < count; ++index) {
    nvmlDevice_t handle = nullptr;
    std::array<char, NVML_DEVICE_NAME_V2_BUFFER_SIZE> name{};
    nvmlMemory_t memory{};
    if (NVML_CALL(nvmlDeviceGetHandleByIndex_v2, index, &handle) != NVML_SUCCESS) continue;
    NVML_CALL(nvmlDeviceGetName, handle, name.data(), name.size());
    NVML_CALL(nvmlDeviceGetMemoryInfo, handle, &memory);
    // One name may be sold in two sizes, of which the catalogue may have only the other.
    const auto total = static_cast<double>(memory.total);
    const Gpu* card = look_up_gpu(fmt::format("{} {:.0f}GB", name.data(), total / gib));
    if (card == nullptr) card = look_up_gpu(name.data());
    constexpr double most_reserved_share = 0.1;
    if (card == nullptr || (total > 0 && std::abs(1 - static_cast<double>(card->capacity_bytes) /
                                                          total) > most_reserved_share)) {
      throw InputError(
          fmt::format("the catalogue lacks this machine's {} with {}; name a near card with --gpu, "
                      "and its size with --gpu-memory",
                      printable(name.data()), format_size(std::llround(total))));
    }
    cards.push_back(card);
  }
  // CUDA_DEVICE_ORDER's default is FASTEST_FIRST.
  std::ranges::stable_sort(cards, std::greater(), &Gpu::fp32_tflops);
  std::string keys;
  for (const Gpu* card : cards) keys += (keys.empty() ? "" : "+") + card->key;
  return keys;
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
    for (const Gpu& card : gpu != nullptr ? cards_in(*gpu) : std::vector<Gpu>()) {
      if (card.context_is_derived() && std::ranges::count(keys, card.key) == 0)
        keys.push_back(card.key);
    }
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

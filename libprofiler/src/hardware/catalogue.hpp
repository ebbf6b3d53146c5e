// The cards that the virtual GPU can present. gpus.json holds the figures and their sources.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.hpp"
#include "memprof/run.hpp"

namespace memprof {

struct Gpu {
  std::string key;
  std::string name;
  /// Major * 10 + minor.
  std::int64_t compute_capability = 0;
  std::int64_t multiprocessors = 0;
  /// What CUDA reports, which is less than nvidia-smi's total.
  std::int64_t capacity_bytes = 0;
  std::int64_t outside_allocator_bytes = 0;
  double bandwidth_gb_per_s = 0;
  /// Dense, on tensor cores.
  double fp16_tflops = 0;
  double fp32_tflops = 0;
  /// Field name to source. A figure that nobody measured has a source that starts with "derived".
  std::map<std::string, std::string> sources;
  /// Other names that nvidia-smi or shops give it.
  std::vector<std::string> aliases;
  /// Whether it is among those that are tried when no card is named.
  bool is_usual = false;
  bool shares_host_memory = false;
  /// Set where it stands for a machine with several. Its capacity is then their sum.
  std::vector<Gpu> cards;

  bool context_is_derived() const {
    return sources.at("outside_allocator_bytes").starts_with("derived");
  }
};

/// CUDA 13, which the virtual GPU presents, starts with the T4's compute capability.
inline constexpr std::int64_t least_virtual_capability = 75;

/// Smallest first.
const std::vector<Gpu>& gpu_catalogue();
std::vector<std::string> usual_gpu_keys();

inline std::vector<Gpu> cards_in(const Gpu& machine) {
  return machine.cards.empty() ? std::vector{machine} : machine.cards;
}

/// By its key or its name, as people type them. Null when there is none.
const Gpu* look_up_gpu(std::string_view name);

/// The same, but throws InputError with the nearest keys, or with why it is not supported.
const Gpu& find_gpu(std::string_view name);

/// What is assumed of a catalogue's card that was given another capacity.
std::optional<std::string> resized_note(const std::string& key, std::int64_t capacity_bytes);

OrderedJson catalogue_entry(const Gpu& gpu);

/// The narrowest arithmetic that a format's matrix products can use, where a card has it.
enum class Product : std::uint8_t { floats, int8, fp8, fp4 };

Ceilings catalogue_ceilings(const Gpu& gpu, Dtype dtype, Product product = Product::floats);

}  // namespace memprof

#include "virtual_gpu/card.hpp"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <sstream>
#include <string>

#include "virtual_gpu/callers.hpp"
#include "virtual_gpu/control.hpp"
#include "virtual_gpu/state.hpp"

namespace memprof::virtual_gpu {
namespace {

// From the CUDA C++ Programming Guide's table of limits by compute capability.
void set_limits(cudaDeviceProp& p) {
  const int capability = p.major * 10 + p.minor;
  const bool turing = capability == 75;
  const bool data_centre = capability == 80 || p.major == 9 || p.major == 10;
  std::size_t shared_kib = turing ? 64 : 100;
  if (data_centre) shared_kib = capability == 80 ? 164 : 228;

  p.sharedMemPerMultiprocessor = shared_kib * 1024;
  p.reservedSharedMemPerBlock = turing ? 0 : 1024;
  p.sharedMemPerBlockOptin = p.sharedMemPerMultiprocessor - p.reservedSharedMemPerBlock;
  p.sharedMemPerBlock = 49152;
  p.maxThreadsPerMultiProcessor = turing ? 1024 : 1536;
  if (data_centre) p.maxThreadsPerMultiProcessor = 2048;
  p.maxBlocksPerMultiProcessor = data_centre ? 32 : 16;
  p.regsPerBlock = p.regsPerMultiprocessor = 65536;
  p.warpSize = 32;
  p.maxThreadsPerBlock = p.maxThreadsDim[0] = p.maxThreadsDim[1] = 1024;
  p.maxThreadsDim[2] = 64;
  p.maxGridSize[0] = 2147483647;
  p.maxGridSize[1] = p.maxGridSize[2] = 65535;
  p.totalConstMem = 65536;
  p.memPitch = 2147483647;
  p.textureAlignment = 512;
  p.l2CacheSize = 4 << 20;
  p.asyncEngineCount = 2;
  p.managedMemory = p.concurrentManagedAccess = p.hostRegisterSupported = 1;
  p.canUseHostPointerForRegisteredMem = p.streamPrioritiesSupported = 1;
  p.clusterLaunch = p.major >= 9 ? 1 : 0;
  p.unifiedAddressing = p.concurrentKernels = p.cooperativeLaunch = p.canMapHostMemory = 1;
}

Card read_card() {
  const char* text = std::getenv(card_variable);
  std::istringstream in(text != nullptr ? text : "");
  Card result{};
  cudaDeviceProp& p = result.properties;
  char mark = 0;
  std::string name;
  in >> p.major >> mark >> p.minor >> mark >> p.multiProcessorCount >> mark >> p.totalGlobalMem >>
      mark >> result.outside_bytes >> mark;
  if (!std::getline(in, name, ';')) {
    stop(std::string(card_variable) + " must be MAJOR.MINOR,SMS,CAPACITY,OUTSIDE,NAME");
  }
  double gb_per_s = 0;
  in >> gb_per_s;
  // Programs multiply the two, with two transfers a cycle, so any width will do.
  p.memoryBusWidth = 4096;
  result.memory_khz = static_cast<int>(gb_per_s * 1e6 * 8 / 2 / p.memoryBusWidth);
  name.copy(p.name, sizeof p.name - 1);
  set_limits(p);
  const char* count = std::getenv(count_variable);
  result.count = count != nullptr ? static_cast<int>(std::strtol(count, nullptr, 10)) : 1;
  result.linked = has_nvlink(p.major * 10 + p.minor, name);
  result.switched = result.count > 1 && result.linked && p.major >= 9;
  return result;
}

/// Outside `memprof exec`, CUDA_VISIBLE_DEVICES speaks of the machine's real cards.
std::vector<int> read_visible_cards() {
  const char* list = is_tally_kept() ? std::getenv("CUDA_VISIBLE_DEVICES") : nullptr;
  std::vector<int> cards(list == nullptr ? card().count : 0);
  std::iota(cards.begin(), cards.end(), 0);
  std::istringstream in(list != nullptr ? list : "");
  char comma = 0;
  for (int index = 0; in >> index && index >= 0 && index < card().count; in >> comma)
    cards.push_back(index);
  return cards;
}

}  // namespace

const std::vector<int>& visible_cards() {
  static const auto* const cards = new std::vector<int>(read_visible_cards());
  return *cards;
}

bool is_device(int device) { return device >= 0 && device < std::ssize(visible_cards()); }

cudaDeviceProp properties_of(int index) {
  cudaDeviceProp p = card().properties;
  std::fill(std::begin(p.uuid.bytes), std::end(p.uuid.bytes), 'v');
  p.uuid.bytes[15] = static_cast<char>('v' - index);
  p.pciBusID = index;
  return p;
}

std::string bus_id_of(int index) {
  std::array<char, 16> text{};
  std::snprintf(text.data(), text.size(), "0000:%02x:00.0", index);
  return text.data();
}

std::int64_t cost(const std::string& name) {
  const char* costs = std::getenv(costs_variable);
  std::istringstream in(costs != nullptr ? costs : "");
  for (std::string entry; in >> entry;) {
    if (entry.starts_with(name + "=")) return std::strtoll(&entry[name.size() + 1], nullptr, 10);
  }
  return 0;
}

int resident_blocks(int threads, std::size_t shared_bytes) {
  const cudaDeviceProp& p = card().properties;
  const auto by_memory = p.sharedMemPerMultiprocessor / std::max<size_t>(shared_bytes, 1);
  return std::max(1, std::min({p.maxThreadsPerMultiProcessor / std::max(threads, 1),
                               p.maxBlocksPerMultiProcessor, static_cast<int>(by_memory)}));
}

Card& card() {
  static Card instance = read_card();
  return instance;
}

int binary_architecture() {
  const cudaDeviceProp& p = card().properties;
  for (const int built : {120, 100, 90, 86, 80}) {
    if (built <= p.major * 10 + p.minor) return built;
  }
  return 75;
}

}  // namespace memprof::virtual_gpu

// The properties of the cards that the virtual GPU presents. They are all of one kind.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <string>
#include <vector>

namespace memprof::virtual_gpu {

/// Newer than any runtime that we stand in for, as a real driver must be.
inline constexpr int driver_version = 13090;
/// The catalogue has no clocks. Programs use this to guess at speeds, and nothing else.
inline constexpr int clock_khz = 1'500'000;

struct Card {
  cudaDeviceProp properties;
  std::size_t outside_bytes;
  int memory_khz;
  int count;
  /// Whether NVLink joins the cards, and whether through NVSwitches, as in an HGX board.
  bool linked;
  bool switched;
};

Card& card();

/// A card's index is the machine's; a device is a process's number for one. This maps them.
const std::vector<int>& visible_cards();
bool is_device(int device);

cudaDeviceProp properties_of(int index);
std::string bus_id_of(int index);

/// See costs_variable. It is 0 for a name that is not there.
std::int64_t cost(const std::string& name);

/// The newest architecture in LibTorch's build that this card can run, such as 86 for an sm_89.
int binary_architecture();

int resident_blocks(int threads, std::size_t shared_bytes);

/// Stops the process on an attribute that it does not know: callers divide by the answer.
int attribute(int id, int device);

}  // namespace memprof::virtual_gpu

// Reads what a program's processes left in the folder of `memprof exec`.
#pragma once

#include <cstring>
#include <filesystem>
#include <map>

#include "memprof/profile.hpp"
#include "virtual_gpu/seat.hpp"
#include "virtual_gpu/tally.hpp"

namespace memprof::exec {

/// What one process did on one card.
struct CardUse {
  /// The machine's index of the card, where that is known, or else the process's.
  std::int64_t card = 0;
  /// Above the virtual GPU.
  std::optional<virtual_gpu::Seat> seat;
  /// By their order in time.
  std::map<long, Profile> stretches;

  /// A context alone does not count.
  bool allocated() const;
};

/// As a server's scheduler has it.
struct ServerPool {
  std::int64_t tokens = 0;
  /// Its limits on one request, and on those that run at once.
  std::int64_t context = 0;
  std::int64_t sequences = 0;
  /// The ranks of one replica have the same.
  std::int64_t replica = 0;
};

struct Process {
  std::optional<virtual_gpu::Tally> tally;
  /// By the process's index of the card.
  std::map<std::int64_t, CardUse> devices;
  bool complete = false;
  /// Before we asked a server for its last figures.
  bool ended_first = false;
  /// Why a card has no stretches.
  std::optional<std::string> note;
  std::optional<ServerPool> pool;
};

/// By their ids.
std::map<long, Process> read_leavings(const std::filesystem::path& folder);

/// Whether the last request of some process failed on a virtual card, with no launch since.
bool has_unanswered_failure(const std::filesystem::path& folder);

template <std::size_t size>
std::string text_of(const std::array<char, size>& text) {
  return {text.data(), strnlen(text.data(), size)};
}

}  // namespace memprof::exec

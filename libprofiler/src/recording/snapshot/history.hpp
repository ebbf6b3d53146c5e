// What a PyTorch memory snapshot says about each device.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include <deque>
#include "recording/replay.hpp"

namespace memprof {

struct DeviceHistory {
  /// The blocks that were live when the snapshot was taken.
  std::vector<Event> live;
  std::int64_t reserved_bytes = 0;
  std::int64_t allocated_bytes = 0;
  /// Free inside segments that also hold a live block, and so cannot be given back.
  std::int64_t stranded_bytes = 0;
  std::int64_t largest_free_block_bytes = 0;
  std::optional<bool> expandable;
  /// What led up to that, oldest first.
  std::deque<Event> trace;
};

struct History {
  std::map<std::int64_t, DeviceHistory> devices;
  /// By StackId, outermost first.
  std::vector<std::vector<std::size_t>> stacks = {{}};
  /// With the paths that the snapshot has.
  std::vector<Frame> frames;
};

/// Throws InputError.
History read_history(std::string_view pickle);

}  // namespace memprof

// What a PyTorch memory snapshot says about each device.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "recording/ledger.hpp"

namespace memprof {

struct HistoryEvent {
  enum class Action : std::uint8_t { allocate, free, reserve, release, out_of_memory };
  Action action = Action::allocate;
  std::uintptr_t address = 0;
  std::int64_t bytes = 0;
  /// An index into History::lines.
  NameId line = 0;
  /// 0 if the snapshot has no times.
  std::int64_t time_us = 0;
  std::int64_t device_free_bytes = 0;
};

struct DeviceHistory {
  /// The blocks that were live when the snapshot was taken, each as its allocation.
  std::vector<HistoryEvent> live;
  std::int64_t reserved_bytes = 0;
  std::int64_t allocated_bytes = 0;
  /// Free inside segments that also hold a live block, and so cannot be given back.
  std::int64_t stranded_bytes = 0;
  std::int64_t largest_free_block_bytes = 0;
  /// What led up to that, oldest first.
  std::vector<HistoryEvent> trace;
};

struct History {
  std::map<std::int64_t, DeviceHistory> devices;
  /// Source lines. The first is empty.
  std::vector<std::string> lines = {""};
};

/// Throws InputError.
History read_history(std::string_view pickle);

}  // namespace memprof

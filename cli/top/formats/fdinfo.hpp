// A DRM descriptor's entry in /proc/PID/fdinfo, as the kernel's drm-usage-stats page specifies it.
#pragma once

#include <map>
#include <string_view>

#include "cli/top/snapshot.hpp"

namespace memprof::top {

/// One of a card's kinds of engine, as one client has used it.
struct Engine {
  /// Since the client was opened: in nanoseconds, or in cycles where there are `total_cycles`.
  double busy = 0;
  /// The card's clock, busy or not.
  std::optional<double> total_cycles;
  /// How many engines of this kind `busy` adds up.
  double capacity = 1;
};

using Engines = std::map<std::string, Engine, std::less<>>;

struct DrmClient {
  /// Empty from a kernel that keeps no statistics.
  std::string driver;
  /// "0000:03:00.0".
  std::string pci_address;
  /// The same under every descriptor that shares the client.
  Count id;
  /// What is resident in the card's own memory, and in system memory that the card can reach.
  Count vram_bytes;
  Count shared_bytes;
  Engines engines;
};

/// A size is unset if any of its regions cannot be read.
DrmClient parse_fdinfo(std::string_view text);

/// Each engine's load from 0 to 100 between two readings. A counter may step back for a while, so
/// `now` is raised to `before` where it is lower.
std::map<std::string, double> engine_loads(const Engines& before, Engines& now, double elapsed_s);

}  // namespace memprof::top

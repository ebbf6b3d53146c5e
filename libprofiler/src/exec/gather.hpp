// Makes one profile of what a program's processes left behind.
#pragma once

#include <filesystem>

#include "exec/child.hpp"
#include "hardware/catalogue.hpp"
#include "memprof/profile.hpp"

namespace memprof::exec {

struct Subject {
  std::string label;
  /// Null on a real card.
  const Gpu* gpu = nullptr;
  int gpu_count = 1;
  Exit ending;
  /// A server that answered, and was then ended.
  bool was_healthy = false;
  /// A server that ended before it answered.
  bool never_healthy = false;
};

/// Throws RunError if the virtual GPU stopped a process: then no figure can be trusted.
Profile gather(const std::filesystem::path& folder, const Subject& subject);

}  // namespace memprof::exec

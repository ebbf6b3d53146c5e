// Runs a program with memprof inside it, and profiles it.
#pragma once

#include "exec/child.hpp"
#include "hardware/devices.hpp"
#include "memprof/profile.hpp"

namespace memprof::exec {

struct Program {
  std::vector<std::string> command;
  std::string label;
  /// Empty means the first real GPU, or else a virtual one.
  std::vector<DeviceChoice> devices;
  /// Without it, Python's hook takes totals alone.
  bool split = true;
  int gpu_count = 1;
  /// If given, the program is a server, which is ended once this holds.
  std::function<bool()> is_healthy;
};

struct Outcome {
  Profile profile;
  Exit exit;
  /// Empty unless the program was llama.cpp.
  std::string llama_log;
};

/// It changes this process's environment. Throws InputError or RunError.
Outcome profile_program(const Program& program);

}  // namespace memprof::exec

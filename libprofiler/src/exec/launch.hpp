// Runs a program with memprof inside it, and profiles it.
#pragma once

#include "exec/child.hpp"
#include "hardware/devices.hpp"
#include "memprof/profile.hpp"

namespace memprof::exec {

/// A server on the loopback that passes reads on to the Hugging Face hub, and no write.
class HubRelay {
 public:
  virtual ~HubRelay() = default;
  virtual int port() const = 0;
  /// The repositories that the program tried to change.
  virtual std::vector<std::string> withheld() const = 0;
};

struct Program {
  std::vector<std::string> command;
  std::string label;
  /// Empty means the first real GPU, or else a virtual one.
  std::vector<DeviceChoice> devices;
  /// Without it, Python's hook takes totals alone.
  bool split = true;
  bool stacks = true;
  int gpu_count = 1;
  /// Of the machine that it is meant for, where that is a limit.
  std::optional<std::int64_t> ram_bytes;
  /// If given, the program is a server, which is ended once this holds.
  std::function<bool()> is_healthy;
  /// Ends a Python program after so many steps of its optimiser.
  std::optional<std::int64_t> steps;
  Weights weights = Weights::real;
  /// For a run that computes zeros.
  sandbox::Policy policy;
  /// Starts the server through which such a run reads from the hub, if it may.
  std::function<std::unique_ptr<HubRelay>()> start_hub_relay;
};

struct Outcome {
  Profile profile;
  Exit exit;
  /// Empty unless the program was llama.cpp.
  std::string llama_log;
  /// Set if the profile names it as where the program's files are. It goes unless it is kept.
  std::shared_ptr<TemporaryFolder> scratch;
};

/// The profile has no advice yet. Throws InputError or RunError.
Outcome profile_program(const Program& program);

/// The virtual card that it will run on, if it will not run on a real one. Throws InputError.
std::optional<Gpu> virtual_card_of(const Program& program);

}  // namespace memprof::exec

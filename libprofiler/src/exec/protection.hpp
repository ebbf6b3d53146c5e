// The sandbox of one run that computes zeros, and the account of what it withheld.
#pragma once

#include "exec/launch.hpp"

namespace memprof::exec {

bool needs_protection(const Program& program, bool is_virtual);

class Protection {
 public:
  /// Sets this process's environment for the program, which writes freely in `own_folder`.
  Protection(const Program& program, const std::filesystem::path& own_folder);

  sandbox::Sandbox* sandbox() { return &sandbox_; }

  /// Once the program has ended.
  void describe(Outcome& outcome);

 private:
  std::shared_ptr<TemporaryFolder> scratch_;
  std::unique_ptr<HubRelay> relay_;
  sandbox::Sandbox sandbox_;
};

}  // namespace memprof::exec

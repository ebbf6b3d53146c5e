// Virtual runs do not disturb each other, so a long job can share them out.
#pragma once

#include <functional>
#include <thread>
#include <vector>

namespace memprof {

/// While it lives, calls `help` on one more thread every two seconds, up to the cores that there
/// are. A worker takes half a second to start, so a short job gets none. Its end waits for them.
class SpareCores {
 public:
  /// It does nothing unless it `may_help`.
  SpareCores(bool may_help, const std::function<void()>& help);

 private:
  std::vector<std::jthread> threads_;
};

/// Calls `work(index)` for each, in order at first. Each thread gets its own `work` from
/// `start(is_helper)`. What a helper fails at is done again by the caller, whose exceptions pass.
void share_out(bool may_help, std::size_t count,
               const std::function<std::function<void(std::size_t)>(bool)>& start);

}  // namespace memprof

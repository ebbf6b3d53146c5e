// Starts a program, and tells how it ended.
#pragma once

#include <sys/types.h>

#include <functional>
#include <string>
#include <vector>

namespace memprof {

struct Exit {
  int status = 0;
  /// 0 if it exited.
  int signal = 0;

  /// From waitpid's status.
  static Exit of(int wait_status);

  bool succeeded() const { return status == 0 && signal == 0; }
  /// As "exited with status 1".
  std::string describe() const;
};

/// Runs `command` with no shell. It gets `death_signal` when the calling thread ends. `prepare`
/// runs in the child before that, so it may make only system calls. Throws RunError.
pid_t spawn(const std::vector<std::string>& command, int death_signal,
            const std::function<void()>& prepare);

}  // namespace memprof

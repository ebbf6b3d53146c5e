// Runs a program in the foreground, as if it had been started directly.
#pragma once

#include <string>
#include <vector>

namespace memprof::exec {

struct Ending {
  int status = 0;
  /// 0 if it exited.
  int signal = 0;

  bool succeeded() const { return status == 0 && signal == 0; }
  /// As "exited with status 1".
  std::string describe() const;
};

/// It gets our streams, our environment and the signals that are sent to us. Throws InputError if
/// it cannot be started.
Ending run_in_foreground(const std::vector<std::string>& command);

/// Dies of the program's signal, or returns its status.
int pass_on(const Ending& ending);

}  // namespace memprof::exec

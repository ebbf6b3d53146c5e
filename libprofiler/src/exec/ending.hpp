// Decides when memprof ends a program that would go on: a server, or a training run.
#pragma once

#include <chrono>

#include "exec/launch.hpp"

namespace memprof::exec {

class Ending {
 public:
  enum class Reason : std::uint8_t {
    none,
    stepped,  ///< It has taken its --steps.
    healthy,
    stuck,  ///< A server that ran out of memory, and neither went on nor ended.
  };

  Ending(const Program& program, std::filesystem::path folder)
      : program_(program), folder_(std::move(folder)) {}

  /// As an EndingSignal. Before it gives one, it has the program's processes save their figures.
  int signal();
  Reason reason() const { return reason_; }

 private:
  Reason find_reason();

  const Program& program_;
  std::filesystem::path folder_;
  Reason reason_ = Reason::none;
  std::chrono::steady_clock::time_point last_without_failure_ = std::chrono::steady_clock::now();
};

}  // namespace memprof::exec

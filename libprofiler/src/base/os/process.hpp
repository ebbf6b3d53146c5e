// A child process that is spoken to in lines, and never outlives its owner.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.hpp"

namespace memprof {

class Process {
 public:
  enum class Ending : std::uint8_t {
    kill,
    /// For a launcher, which must give its job back: its input ends, then SIGTERM, then SIGKILL.
    graceful,
  };

  /// Runs `command` with no shell, in a session of its own, where nothing can prompt on the
  /// terminal. It ends with the thread that started it. Throws RunError.
  explicit Process(const std::vector<std::string>& command, Ending ending = Ending::kill);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  /// Queues `text` for its standard input; read_line delivers it.
  void send(std::string_view text) { unsent_ += text; }

  /// The next line of its standard output, or nothing after `timeout` or once it has ended.
  std::optional<std::string> read_line(std::chrono::milliseconds timeout);
  bool ended() const { return !channel_; }

  /// Kills what is left of it, and says how it ended, with the last of its standard error.
  std::string finish();

 private:
  void exchange(int timeout_ms);
  bool read_errors();
  bool exits_within(std::chrono::milliseconds time) const;
  void reap();

  Ending ending_;
  pid_t pid_ = -1;
  int status_ = 0;
  /// Its standard input and output.
  Descriptor channel_;
  Descriptor errors_;
  std::string unsent_;
  std::string received_;
  std::string last_errors_;
};

}  // namespace memprof

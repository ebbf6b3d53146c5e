// The job's side of one worker process.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>

#include "base/os/process.hpp"
#include "hardware/devices.hpp"
#include "memprof/error.hpp"
#include "models/workers/protocol.hpp"

namespace memprof {

/// The worker started, but cannot use the device that was asked for.
class DeviceUnusable : public RunError {
 public:
  using RunError::RunError;
};

/// Thrown out of a wait when the caller asks to stop.
class Stopped : public std::exception {};

/// How a worker is started and watched.
struct Launch {
  /// Empty starts it here.
  std::vector<std::string> launcher;
  /// Empty means worker_path().
  std::filesystem::path program;
  /// As the Greeting's.
  std::optional<std::string> python;
  std::function<bool()> should_stop;
  std::function<void(const std::string&)> on_notice;
};

class Worker {
 public:
  using StepCallback = std::function<void(const std::string&)>;

  /// Throws DeviceUnusable, InputError, RunError or Stopped.
  Worker(const DeviceChoice& device, Launch launch);

  const Ready& ready() const { return ready_; }

  /// Of the last model that it counted.
  std::optional<Counts> counts() const { return counts_; }

  /// A worker that dies gives a failed Run, and the next task starts a new one. Throws as the
  /// constructor does if that cannot start, and InputError for a model that the worker refuses.
  Run run(Task task, const StepCallback& on_step = {});

 private:
  void start();
  /// Throws RunError when the process has ended.
  Reply next_reply();
  std::string name() const;
  void skip(std::string_view text);

  Greeting greeting_;
  Launch launch_;
  std::int64_t tasks_sent_ = 0;
  int stray_lines_ = 0;
  std::unique_ptr<Process> process_;
  Ready ready_;
  std::optional<Counts> counts_;
};

}  // namespace memprof

// Finds the peak of the host's memory over a program's processes, while they run.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <thread>

#include "memprof/profile.hpp"
#include "virtual_gpu/tally.hpp"

namespace memprof::exec {

class HostWatch {
 public:
  /// Watches every descendant of ours from now on. They leave their tallies in `folder`.
  explicit HostWatch(std::filesystem::path folder);

  /// Once they have ended.
  void stop();
  /// Gives each run the whole program's figures.
  void describe(Profile& profile) const;

 private:
  /// A process, as the last survey found it.
  struct Surveyed {
    pid_t pid = 0;
    /// All but what its tally declares.
    std::int64_t bytes = 0;
    std::int64_t anonymous_bytes = 0;
    std::int64_t declared_late_bytes = 0;
    std::shared_ptr<virtual_gpu::Tally> tally;
  };

  void watch(const std::stop_token& stop);
  /// Exact, and slow for large processes.
  void survey();
  /// Adds what has changed since the survey. False if only another survey can tell.
  bool glance();

  std::filesystem::path folder_;
  std::vector<Surveyed> processes_;
  std::optional<std::int64_t> peak_bytes_;
  std::int64_t pinned_bytes_ = 0;
  std::jthread thread_;
};

}  // namespace memprof::exec

// One Profiler's work, whichever its source: it records a device, and saves what it has seen.
#pragma once

#include <unistd.h>

#include <filesystem>

#include "capture/backend.hpp"
#include "capture/periodic.hpp"
#include "capture/slots.hpp"
#include "memprof/stats.hpp"

namespace memprof::capture {

/// As in ProfilerOptions.
struct SessionOptions {
  std::string label;
  std::filesystem::path save_path;
  std::chrono::milliseconds save_interval = std::chrono::minutes(1);
  std::filesystem::path post_mortem_path;
  bool stacks = true;

  static SessionOptions of(const auto& given) {
    return {given.label, given.save_path, given.save_interval, given.post_mortem_path,
            given.stacks};
  }
};

/// Its methods are the Profiler's.
class Session {
 public:
  Session(SessionOptions options, std::unique_ptr<Backend> backend);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  Stats stats();
  Profile snapshot();
  Profile finish();

  int slot_index() const { return backend_->slot(); }
  /// In a forked child its threads are gone and its files are the parent's, so it must be left as
  /// it is, and not even destroyed.
  bool is_inherited() const { return getpid() != owner_; }

  template <class Action>
  void with_recorder(Action action) {
    const std::scoped_lock lock(slot(backend_->slot()).mutex);
    action(recorder_);
  }

 private:
  void start();
  Profile finish_once();
  void refuse_if_inherited() const;
  void stop_saving();
  bool try_to_save(const std::filesystem::path& path) noexcept;
  void save_post_mortem();
  Run describe();
  std::vector<Frame> frames_of(StackId stack);
  void compare_peaks(Run& run, std::int64_t libtorch_bytes);

  pid_t owner_ = getpid();
  SessionOptions options_;
  std::unique_ptr<Backend> backend_;
  Recorder recorder_;
  std::unique_ptr<NativeStacks> stacks_;
  Symbols symbols_;
  std::optional<Attachment> attachment_;
  /// Whether `memprof exec` takes this profile.
  bool is_handed_over_ = false;
  std::int64_t read_backs_at_start_;
  std::mutex finish_mutex_;
  std::optional<Profile> finished_;
  std::mutex save_mutex_;
  std::atomic<bool> complained_;
  std::atomic<bool> announced_;
  std::optional<Periodic> saver_;
};

}  // namespace memprof::capture

// Runs a program so that it leaves no trace: its changes to files go to a scratch layer, and it
// sends nothing out. docs/sandbox.md has the rules.
//
// A seccomp filter stops each of its processes at the system calls that name a file or an address,
// and a thread here, their tracer, changes or answers the call. That takes no privilege, and holds
// for any language. The kernel kills every one of them when the tracer ends.
#pragma once

#include <atomic>
#include <filesystem>
#include <memory>
#include <thread>
#include <unordered_map>

#include "base/os/spawn.hpp"
#include "sandbox/file_calls.hpp"
#include "sandbox/network_calls.hpp"

namespace memprof::sandbox {

struct Policy {
  /// Files and folders that the program changes for real.
  std::vector<std::filesystem::path> open_paths;
  /// Where memprof's hooks inside the program write.
  std::filesystem::path own_folder;
  bool open_network = false;
  /// A server of ours on the loopback, which it reaches in any case.
  int open_port = 0;
  /// Told once of each reason for which a call was refused, on the tracer's thread.
  std::function<void(const std::string&)> on_refusal;
};

class Sandbox {
 public:
  /// `scratch` is an empty folder, which outlasts this. Sets marks_variable. Throws RunError.
  Sandbox(const Policy& policy, const std::filesystem::path& scratch);
  /// Every process of the program must have been ended.
  ~Sandbox();

  /// As memprof::spawn, once. The tracer reaps every child of this process, and raises SIGCHLD when
  /// the program's first has ended. Throws RunError.
  pid_t spawn(const std::vector<std::string>& command, const std::function<void()>& prepare);
  /// Of that first process.
  std::optional<Exit> exit() const;

  /// Waits for the tracer, which ends with the last process. The rest is for after that.
  void join();
  Overlay& overlay() { return overlay_; }
  const std::set<std::string>& refused_addresses() const { return network_.refused(); }
  /// Calls that failed as on an older kernel, for which most programs have another way.
  const std::set<std::string>& missing_calls() const { return missing_calls_; }

 private:
  struct Thread {
    std::uint64_t spare_memory = 0;
    /// One whose return is awaited.
    std::unique_ptr<SystemCall> call;
  };

  void trace(int channel);
  void resume(pid_t thread, int status);
  void begin_call(pid_t thread);
  void handle(SystemCall& call);
  void tell(const std::string& reason);

  std::function<void(const std::string&)> on_refusal_;
  TemporaryFolder shared_memory_;
  std::shared_ptr<Marks> marks_;
  Overlay overlay_;
  FileCalls files_;
  NetworkCalls network_;
  std::unordered_map<pid_t, Thread> threads_;
  std::set<std::string> told_;
  std::set<std::string> missing_calls_;
  std::atomic<int> setup_error_ = 0;
  std::atomic<std::optional<int>> status_;
  std::thread tracer_;
};

}  // namespace memprof::sandbox

// Keeps a Profiler running in a C++ program under `memprof exec`, and saves what it sees.
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/util/ScopeExit.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <mutex>
#include <thread>

#include "capture/handover.hpp"
#include "exec/environment.hpp"
#include "memprof/profiler.hpp"

namespace memprof {
namespace {

constexpr std::chrono::milliseconds save_interval{500};

class Agent {
 public:
  Agent(const char* folder, const char* device)
      : stem_(std::string(folder) + "/" + std::to_string(getpid())),
        device_(static_cast<c10::DeviceIndex>(std::strtol(device, nullptr, 10))) {}

  void begin() {
    const std::scoped_lock lock(mutex_);
    watch();
    if (current_ == nullptr) return;
    // After the Profiler's own observer, which works out the cause.
    c10::cuda::CUDACachingAllocator::attachOutOfMemoryObserver([this](auto...) { save(); });
    std::ofstream(stem_ + ".watched").flush();
    std::thread([this] {
      const auto ending = std::filesystem::path(stem_).replace_filename(exec_ending_name);
      while (access(ending.c_str(), F_OK) != 0) {
        std::this_thread::sleep_for(save_interval);
        save();
      }
      end();
    }).detach();
  }

  void end() {
    if (getpid() != owner_) return;
    const std::scoped_lock lock(mutex_);
    if (save()) std::ofstream(stem_ + ".done").flush();
    current_ = nullptr;
    ended_ = true;
  }

  bool make_way(int device) {
    if (getpid() != owner_) return false;
    const std::scoped_lock lock(mutex_);
    if (starting_ || !own_ || ended_ ||
        (device < 0 ? c10::cuda::current_device() : device) != device_)
      return false;
    save();
    current_ = nullptr;
    own_.reset();
    return true;
  }

  void started(Profiler* profiler) {
    const std::scoped_lock lock(mutex_);
    ++stretch_;
    current_ = profiler;
    if (profiler == nullptr) watch();
  }

  void ended(Profiler* profiler) {
    if (getpid() != owner_) return;
    const std::scoped_lock lock(mutex_);
    if (profiler != current_ || profiler == own_.get()) return;
    save();
    ++stretch_;
    current_ = nullptr;
    watch();
  }

 private:
  void watch() {
    starting_ = true;
    try {
      const char* no_stacks = std::getenv(exec_no_stacks_variable);
      own_ = std::make_unique<Profiler>(
          ProfilerOptions{.device = {c10::kCUDA, device_},
                          .post_mortem_path = {},
                          .stacks = no_stacks == nullptr || *no_stacks == 0});
      current_ = own_.get();
    } catch (const std::exception& error) {
      std::ofstream(stem_ + ".note") << error.what();
    }
    starting_ = false;
  }

  bool save() noexcept {
    try {
      const std::scoped_lock lock(mutex_);
      if (current_ == nullptr) return false;
      current_->snapshot().save(stem_ + "." + std::to_string(stretch_) + ".json");
      return true;
    } catch (const std::exception& error) {
      std::ofstream(stem_ + ".note") << error.what();
      return false;
    }
  }

  pid_t owner_ = getpid();
  std::string stem_;
  c10::DeviceIndex device_;
  std::recursive_mutex mutex_;
  std::unique_ptr<Profiler> own_;
  /// Our own, or the program's.
  Profiler* current_ = nullptr;
  int stretch_ = 0;
  bool starting_ = false;
  bool ended_ = false;
};

/// Never destroyed, since its thread runs until the process ends.
Agent* agent = nullptr;

[[gnu::constructor]] void start_agent() {
  const char* folder = std::getenv(exec_folder_variable);
  const char* device = std::getenv(exec_device_variable);
  if (folder == nullptr || device == nullptr) return;
  agent = new Agent(folder, device);
  agent->begin();
  // On exit, a thread's own objects are destroyed before the static ones that a save needs.
  thread_local const auto at_exit = c10::make_scope_exit([] { agent->end(); });
}

}  // namespace

extern "C" MEMPROF_API constinit const Handover memprof_exec_handover = {
    .make_way = [](int device) { return agent != nullptr && agent->make_way(device); },
    .started = [](Profiler* profiler) { agent->started(profiler); },
    .ended = [](Profiler* profiler) { agent->ended(profiler); },
};

}  // namespace memprof

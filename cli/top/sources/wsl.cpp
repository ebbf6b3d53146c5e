// NVML under WSL, with the sizes of processes from one long-lived powershell.exe.
#include <unistd.h>

#include <cstdlib>

#include "base/os/process.hpp"
#include "base/text.hpp"
#include "cli/top/host/device_users.hpp"
#include "cli/top/sources/source.hpp"
#include "cli/top/sources/wsl_sizes.hpp"

namespace memprof::top {
namespace {

constexpr const char* wsl_device = "/dev/dxg";
/// PowerShell takes seconds to start. Later answers must come before the GPUs count as stale.
constexpr double first_answer_s = 15;
constexpr double later_answer_s = 2;
constexpr double retry_period_s = 60;

class WslSource : public Source {
 public:
  explicit WslSource(std::unique_ptr<Source> driver)
      : driver_(std::move(driver)), users_(driver_->traits().proc, {wsl_device}) {}

  Traits traits() const override { return driver_->traits(); }

  std::optional<Snapshot> read() override {
    Snapshot snapshot = driver_->read().value_or(Snapshot());
    if (snapshot.processes.empty() && snapshot.gpus.size() == 1) add_device_users(snapshot);
    try {
      // Started before any process needs it, so that no later sample waits for that.
      const bool needed = !snapshot.processes.empty() || asked_ == 0;
      sizes_.assign(parse_windows_counters(needed ? ask() : ""), snapshot);
    } catch (const RunError& error) {
      snapshot.warn(std::string("Windows gives no sizes of processes: ") + error.what() +
                    "; --no-host stops asking it");
    }
    return snapshot;
  }

 private:
  /// Older drivers list no processes at all.
  void add_device_users(Snapshot& snapshot) {
    for (const DeviceUser* user : users_.find(steady_time_s())) {
      // NVML opens the device too.
      if (user->pid == getpid() || user->name == "memprof" || user->name == "nvidia-smi") continue;
      snapshot.processes.push_back(
          {.pid = user->pid, .match = Match::exact, .gpus = {{.index = snapshot.gpus[0].index}}});
    }
  }

  memprof::Process& start() {
    if (steady_time_s() < retry_at_s_) throw RunError(failure_);
    retry_at_s_ = steady_time_s() + retry_period_s;
    // Windows' folders are not in the PATH under sudo or over SSH.
    for (const char* program :
         {"powershell.exe", "/mnt/c/Windows/System32/WindowsPowerShell/v1.0/powershell.exe"}) {
      try {
        return shell_.emplace(std::vector<std::string>{program, "-NoProfile", "-NonInteractive",
                                                       "-InputFormat", "None", "-Command",
                                                       windows_counters_script});
      } catch (const RunError& error) {
        failure_ = error.what();
      }
    }
    throw RunError(failure_);
  }

  std::string ask() {
    const std::string question = std::to_string(++asked_);
    const double end_s = steady_time_s() + (asked_ == 1 ? first_answer_s : later_answer_s);
    memprof::Process& shell = shell_ ? *shell_ : start();
    // Questions must not pile up behind one that is slow.
    if (!std::exchange(is_busy_, true)) shell.send(question + '\n');
    std::string rows;
    while (steady_time_s() < end_s) {
      const Text line = shell.read_line(std::chrono::milliseconds(100));
      if (!line && shell.ended()) {
        failure_ = "powershell.exe " + shell.finish();
        shell_.reset();
        is_busy_ = false;
        throw RunError(failure_);
      }
      if (!line) continue;
      rows += *line + '\n';
      if (!line->starts_with("end|")) continue;
      if (trimmed(*line) == "end|" + question) {
        is_busy_ = false;
        return rows;
      }
      // That was the answer to an earlier sample.
      rows.clear();
      shell.send(question + '\n');
    }
    throw RunError("powershell.exe is slow to answer");
  }

  std::unique_ptr<Source> driver_;
  DeviceUsers users_;
  WslSizes sizes_;
  std::optional<memprof::Process> shell_;
  std::int64_t asked_ = 0;
  bool is_busy_ = false;
  double retry_at_s_ = 0;
  std::string failure_;
};

}  // namespace

bool is_wsl() { return std::getenv("WSL_DISTRO_NAME") != nullptr || access(wsl_device, F_OK) == 0; }

std::unique_ptr<Source> with_windows_sizes(std::unique_ptr<Source> driver) {
  return std::make_unique<WslSource>(std::move(driver));
}

}  // namespace memprof::top

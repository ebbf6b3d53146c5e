// Where readings come from. tests/top/source_contract_test.cpp holds every source to this contract.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>

#include "cli/top/host/procfs.hpp"
#include "memprof/error.hpp"

namespace memprof::top {

using Seconds = std::chrono::duration<double>;

/// This machine has no such driver, which is a fault only if that one was asked for.
class NotInstalled : public RunError {
 public:
  using RunError::RunError;
};

class Source {
 public:
  struct Traits {
    std::string backend;
    /// A file, a host or a URL with its secrets removed.
    Text origin;
    /// False for a log, which ends and cannot go stale.
    bool live = true;
    /// Whether its pids, and so its RAM and CPU, are those in `proc`.
    bool local = false;
    /// Whether its first sample lacks readings that are differences between two.
    bool warms_up = false;
    Procfs proc = Procfs();
  };

  Source() = default;
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;
  virtual ~Source() = default;

  /// Only `backend` and `warms_up` may change, and only at the first read.
  virtual Traits traits() const = 0;

  /// The next sample, with its GPUs in order of index; unset at the end of a log. It may block.
  /// Throws InputError or RunError, saying what to do; a live source then reconnects on the next
  /// call.
  virtual std::optional<Snapshot> read() = 0;
};

// None of these touches its source before the first read.
std::unique_ptr<Source> make_nvml_source();
/// `host` is that of DCGM's host engine.
std::unique_ptr<Source> make_dcgm_source(const Text& host, Seconds interval);
/// `root` is that of a saved tree.
std::unique_ptr<Source> make_drm_source(const Text& root);
std::unique_ptr<Source> make_ascend_source();
std::unique_ptr<Source> make_prometheus_source(const std::string& url);
std::unique_ptr<Source> make_replay_source(const std::string& path);
std::unique_ptr<Source> make_demo_source();

/// The cards of all the local sources that answer the first read.
std::unique_ptr<Source> combine_sources(std::vector<std::unique_ptr<Source>> sources);

bool is_wsl();
/// Adds the sizes of processes, which `driver` lacks under WSL.
std::unique_ptr<Source> with_windows_sizes(std::unique_ptr<Source> driver);

/// From the flags --backend, --source, --demo and --no-host. Throws InputError.
std::unique_ptr<Source> choose_source(const Text& backend, const Text& origin, bool demo,
                                      Seconds interval, bool ask_host = true);

}  // namespace memprof::top

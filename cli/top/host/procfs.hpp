// What /proc says about processes and the machine. Whatever cannot be read is empty or unset.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cli/top/snapshot.hpp"

namespace memprof::top {

struct ProcessStat {
  std::string name;
  std::int64_t parent = 0;
  double cpu_s = 0;
  /// Since boot.
  double start_s = 0;
  std::int64_t ram_bytes = 0;
};

struct Listener {
  /// "127.0.0.1:8080".
  std::string address;
  /// The process's descriptor in /proc, and the socket that it led to.
  std::string descriptor;
  std::string socket;

  /// Cheap, whereas the kernel takes milliseconds to list its sockets.
  bool is_still_held() const;
};

class Procfs {
 public:
  explicit Procfs(std::string root = "/proc") : root_(std::move(root)) {}

  /// False for a saved tree, whose users and ports are not this machine's.
  bool is_live() const { return root_ == "/proc"; }

  std::string path(std::int64_t pid, std::string_view entry) const;
  std::string read(std::string_view entry) const;
  std::string read(std::int64_t pid, std::string_view entry) const;

  bool has_open(std::int64_t pid, const std::string& descriptor, const std::string& file) const;

  std::vector<std::int64_t> pids() const;
  /// Unset once it has ended.
  std::optional<ProcessStat> stat(std::int64_t pid) const;
  std::optional<double> boot_time_unix_s() const;
  std::vector<std::string> arguments(std::int64_t pid) const;
  /// Each path once.
  std::vector<std::string> mapped_files(std::int64_t pid) const;
  Text user(std::int64_t pid) const;
  Text slurm_job(std::int64_t pid) const;
  /// The rest of the environment, which may hold secrets, is not kept.
  std::map<std::string, std::string> variables(std::int64_t pid, std::string_view prefix) const;
  Text variable(std::int64_t pid, std::string_view name) const;

  /// A path as that process sees it, which reaches into its container and its working folder.
  std::string reach(std::int64_t pid, const std::string& its_path) const;

  /// Each TCP port on which that process, and no other, listens for loopback connections in our own
  /// network namespace.
  std::vector<Listener> loopback_listeners(std::int64_t pid) const;

 private:
  std::string root_;
};

}  // namespace memprof::top

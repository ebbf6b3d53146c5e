// Which processes have a device open. Looking at every descriptor of every process takes tens of
// milliseconds, so a process is searched again only when it may have changed.
#pragma once

#include <map>

#include "cli/top/host/procfs.hpp"

namespace memprof::top {

struct OpenDevice {
  /// Its number.
  std::string descriptor;
  /// "/dev/dri/renderD128". Empty in a saved tree that has fdinfo and no links.
  std::string path;
};

struct DeviceUser {
  std::int64_t pid = 0;
  std::string name;
  std::vector<OpenDevice> devices;
};

class DeviceUsers {
 public:
  /// Looks for paths that start with one of `prefixes`.
  DeviceUsers(Procfs proc, std::vector<std::string> prefixes)
      : proc_(std::move(proc)), prefixes_(std::move(prefixes)) {}

  /// In order of pid, and valid until the next call. `now_s` is on any steady clock.
  std::vector<const DeviceUser*> find(double now_s);
  /// Whether the last call met a process whose descriptors we may not see.
  bool some_are_hidden() const { return some_are_hidden_; }

 private:
  struct Entry {
    DeviceUser user;
    /// The size and the time of its folder of descriptors, when that was searched.
    std::pair<std::int64_t, std::int64_t> mark;
    double first_seen_s = 0;
    double due_s = 0;
    bool hidden = false;
  };

  void search(Entry& entry) const;

  Procfs proc_;
  std::vector<std::string> prefixes_;
  std::map<std::int64_t, Entry> entries_;
  bool some_are_hidden_ = false;
};

}  // namespace memprof::top

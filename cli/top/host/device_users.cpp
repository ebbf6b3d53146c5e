#include "cli/top/host/device_users.hpp"

#include <sys/stat.h>

#include <algorithm>

#include "cli/top/formats/scan.hpp"
#include "cli/top/host/kernel_files.hpp"

namespace memprof::top {
namespace {

/// The longest that a change can go unseen.
constexpr std::int64_t search_period_s = 20;

}  // namespace

void DeviceUsers::search(Entry& entry) const {
  DeviceUser& user = entry.user;
  user.devices.clear();
  const std::string folder = proc_.path(user.pid, "fd/");
  errno = 0;
  const std::vector<std::string> descriptors = names_in(folder);
  entry.hidden = errno == EACCES;
  for (const std::string& descriptor : descriptors) {
    std::string path = link_of(folder + descriptor);
    // Root in a container may list another user's descriptors, and not follow them.
    if (path.empty() && errno == EACCES) entry.hidden = true;
    if (std::ranges::any_of(prefixes_, [&](const std::string& at) { return path.starts_with(at); }))
      user.devices.push_back({descriptor, std::move(path)});
  }
  if (descriptors.empty() && !entry.hidden && !proc_.is_live()) {
    for (const std::string& descriptor : names_in(proc_.path(user.pid, "fdinfo"))) {
      if (contains(proc_.read(user.pid, "fdinfo/" + descriptor), "drm-driver:"))
        user.devices.push_back({descriptor, ""});
    }
  }
  if (!user.devices.empty()) user.name = proc_.stat(user.pid).value_or(ProcessStat()).name;
}

std::vector<const DeviceUser*> DeviceUsers::find(double now_s) {
  const bool first = entries_.empty();
  std::map<std::int64_t, Entry> present;
  for (const std::int64_t pid : proc_.pids()) {
    auto known = entries_.extract(pid);
    const bool is_new = known.empty();
    Entry& entry = is_new ? present[pid] : present.insert(std::move(known)).position->second;
    if (is_new) {
      // Those that were there before us are given different ages, and so take turns.
      const auto age_s = static_cast<double>(first ? 1 + pid % search_period_s : 0);
      entry = {.user = {.pid = pid}, .first_seen_s = now_s - age_s};
    }
    // Since Linux 6.2, the folder's size is the number of descriptors.
    struct stat status{};
    std::ignore = stat(proc_.path(pid, "fd").c_str(), &status);
    const std::pair<std::int64_t, std::int64_t> mark(status.st_size, status.st_mtim.tv_nsec);
    if (!is_new && mark == entry.mark && now_s < entry.due_s) continue;
    search(entry);
    entry.mark = mark;
    // A process mostly opens its devices early in its life.
    entry.due_s = now_s + std::min<double>(now_s - entry.first_seen_s, search_period_s);
    if (first) entry.first_seen_s = now_s - search_period_s;
  }
  entries_ = std::move(present);

  std::vector<const DeviceUser*> users;
  some_are_hidden_ = false;
  for (const auto& [pid, entry] : entries_) {
    if (!entry.user.devices.empty()) users.push_back(&entry.user);
    some_are_hidden_ = some_are_hidden_ || entry.hidden;
  }
  return users;
}

}  // namespace memprof::top

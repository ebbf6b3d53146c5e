#include "base/os/host.hpp"

#include <algorithm>
#include <charconv>
#include <fstream>

#include "base/units.hpp"

namespace memprof {
namespace {

namespace fs = std::filesystem;

/// The rest of the first line that starts with `key`, less any colon.
std::optional<std::string> text_after(const fs::path& file, std::string_view key) {
  std::ifstream in(file);
  for (std::string line; std::getline(in, line);) {
    if (!line.starts_with(key)) continue;
    const std::size_t start = line.find_first_not_of(": \t", key.size());
    return line.substr(std::min(start, line.size()));
  }
  return std::nullopt;
}

std::optional<std::int64_t> number_after(const fs::path& file, std::string_view key) {
  const std::string text = text_after(file, key).value_or("");
  std::int64_t number = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), number).ec != std::errc()) return {};
  return text.ends_with("kB") ? number * kib : number;
}

struct CgroupFiles {
  const char* mount;
  /// What precedes the group's path in /proc/self/cgroup.
  const char* controller;
  const char* limit;
  /// The key in memory.stat for what cannot be reclaimed.
  const char* anonymous;
};

void apply_limits(const fs::path& root, const CgroupFiles& files, std::int64_t& available) {
  std::ifstream in(root / "proc/self/cgroup");
  for (std::string line; std::getline(in, line);) {
    const std::size_t at = line.find(files.controller);
    if (at == std::string::npos) continue;
    // Any ancestor may hold the limit.
    fs::path group = line.substr(at + std::string_view(files.controller).size());
    for (bool top = false; !top; group = group.parent_path()) {
      top = !group.has_relative_path();
      const fs::path folder = root / files.mount / group.relative_path();
      const auto limit = number_after(folder / files.limit, "");
      const auto used = number_after(folder / "memory.stat", files.anonymous);
      if (limit) available = std::clamp<std::int64_t>(*limit - used.value_or(0), 0, available);
    }
  }
}

}  // namespace

std::string cpu_name() { return text_after("/proc/cpuinfo", "model name").value_or("CPU"); }

std::optional<std::int64_t> available_host_bytes(const fs::path& root) {
  auto available = number_after(root / "proc/meminfo", "MemAvailable");
  if (!available) return std::nullopt;
  apply_limits(
      root,
      {.mount = "sys/fs/cgroup", .controller = "0::", .limit = "memory.max", .anonymous = "anon "},
      *available);
  apply_limits(root,
               {.mount = "sys/fs/cgroup/memory",
                .controller = ":memory:",
                .limit = "memory.limit_in_bytes",
                .anonymous = "total_rss "},
               *available);
  return available;
}

std::optional<std::int64_t> total_host_bytes() { return number_after("/proc/meminfo", "MemTotal"); }

std::optional<std::int64_t> process_status_bytes(const std::string& key) {
  return number_after("/proc/self/status", key);
}

}  // namespace memprof

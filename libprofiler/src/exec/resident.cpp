#include "exec/resident.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <string>

#include "base/units.hpp"

namespace memprof::exec {
namespace {

/// In bytes, by the names that the kernel gives them.
using KernelSizes = std::map<std::string, std::int64_t>;

std::string proc_path(pid_t process, const char* name) {
  return "/proc/" + std::to_string(process) + "/" + name;
}

std::int64_t size_in(const std::string& line) {
  return std::strtoll(line.c_str() + line.find(':') + 1, nullptr, 10) * kib;
}

KernelSizes read_sizes(pid_t process, const char* name) {
  KernelSizes sizes;
  std::ifstream file(proc_path(process, name));
  for (std::string line; std::getline(file, line);) {
    if (line.ends_with(" kB")) sizes[line.substr(0, line.find(':'))] = size_in(line);
  }
  return sizes;
}

std::int64_t touched_declared_bytes(pid_t process) {
  std::int64_t total = 0;
  std::int64_t share = 0;
  std::int64_t anonymous = 0;
  std::ifstream mappings(proc_path(process, "smaps"));
  for (std::string line; std::getline(mappings, line);) {
    if (line.starts_with("Pss:")) share = size_in(line);
    if (line.starts_with("Anonymous:")) anonymous = size_in(line);
    if (line.starts_with("VmFlags:") && line.find(" dd") != std::string::npos)
      total += line.find(" sh") != std::string::npos ? share : std::min(share, anonymous);
  }
  return total;
}

}  // namespace

bool can_list_children() { return access("/proc/thread-self/children", R_OK) == 0; }

std::set<pid_t> children_of(pid_t parent) {
  std::set<pid_t> all;
  std::error_code ended;
  for (std::filesystem::directory_iterator thread(proc_path(parent, "task"), ended), end;
       !ended && thread != end; thread.increment(ended)) {
    std::ifstream list(thread->path() / "children");
    for (pid_t child = 0; list >> child;) all.insert(child);
  }
  return all;
}

std::vector<pid_t> descendants() {
  std::vector<pid_t> all = {getpid()};
  for (std::size_t parent = 0; parent < all.size(); ++parent) {
    for (const pid_t child : children_of(all[parent])) {
      KernelSizes own = read_sizes(child, "status");
      KernelSizes parents = read_sizes(all[parent], "status");
      // A fork does not inherit the pages of files.
      if (own["RssFile"] != parents["RssFile"] || own["VmStk"] != parents["VmStk"])
        all.push_back(child);
    }
  }
  return {all.begin() + 1, all.end()};
}

std::optional<std::int64_t> anonymous_bytes(pid_t process) {
  KernelSizes sizes = read_sizes(process, "status");
  if (!sizes.contains("RssAnon")) return std::nullopt;
  return sizes["RssAnon"] + sizes["VmSwap"];
}

std::optional<std::int64_t> proportional_bytes(pid_t process, bool less_declared) {
  // First, so that a range which is freed meanwhile is not counted twice.
  const std::int64_t declared = less_declared ? touched_declared_bytes(process) : 0;
  KernelSizes sizes = read_sizes(process, "smaps_rollup");
  if (sizes.contains("Pss_Anon"))
    return sizes["Pss_Anon"] + sizes["Pss_Shmem"] + sizes["SwapPss"] - declared;
  // Before Linux 5.3, or for a process that may not be inspected.
  sizes = read_sizes(process, "status");
  if (!sizes.contains("RssAnon")) return std::nullopt;
  return sizes["RssAnon"] + sizes["RssShmem"] + sizes["VmSwap"] - declared;
}

}  // namespace memprof::exec

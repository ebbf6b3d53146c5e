#include "cli/top/host/procfs.hpp"

#include <pwd.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/text.hpp"
#include "cli/top/formats/scan.hpp"
#include "cli/top/host/kernel_files.hpp"

namespace memprof::top {
namespace {

namespace fs = std::filesystem;

/// How to reach a listener through loopback, from its address in /proc/net. Empty if one cannot.
std::string loopback_host(std::string_view hex) {
  if (hex == "00000000") return "127.0.0.1";
  if (hex == "00000000000000000000000000000000" || hex == "00000000000000000000000001000000") {
    return "[::1]";
  }
  if (hex.starts_with("0000000000000000FFFF0000")) hex.remove_prefix(24);
  // The four bytes are in reverse order.
  const std::uint64_t address = hex.size() == 8 ? hex_number(hex).value_or(0) : 0;
  if ((address & 0xFF) != 127) return {};
  std::string host = "127";
  for (const int shift : {8, 16, 24}) host += '.' + std::to_string((address >> shift) & 0xFF);
  return host;
}

}  // namespace

std::string Procfs::path(std::int64_t pid, std::string_view entry) const {
  return (root_ + '/' + std::to_string(pid) + '/').append(entry);
}

std::string Procfs::read(std::string_view entry) const {
  return read_kernel_file((root_ + '/').append(entry));
}

std::string Procfs::read(std::int64_t pid, std::string_view entry) const {
  return read_kernel_file(path(pid, entry));
}

bool Procfs::has_open(std::int64_t pid, const std::string& descriptor,
                      const std::string& file) const {
  return link_of(path(pid, "fd/" + descriptor)) == file;
}

std::vector<std::int64_t> Procfs::pids() const {
  std::vector<std::int64_t> found;
  for (const std::string& name : names_in(root_)) {
    if (const Count pid = whole_number(name)) found.push_back(*pid);
  }
  return found;
}

std::optional<ProcessStat> Procfs::stat(std::int64_t pid) const {
  static const auto ticks_per_s = static_cast<double>(sysconf(_SC_CLK_TCK));
  const std::string text = read(pid, "stat");
  // The name may hold spaces and brackets.
  const std::size_t name_end = text.rfind(')');
  if (name_end == std::string::npos) return {};
  const std::string_view whole = text;
  const std::vector<std::string_view> fields = words_of(whole.substr(name_end + 1, 400));
  if (fields.size() < 22 || fields[0] == "Z") return {};
  // As proc(5) numbers them.
  const auto field = [&](std::size_t place) { return whole_number(fields[place - 3]).value_or(0); };
  return ProcessStat{.name = std::string(after(whole.substr(0, name_end), "(")),
                     .parent = field(4),
                     .cpu_s = static_cast<double>(field(14) + field(15)) / ticks_per_s,
                     .start_s = static_cast<double>(field(22)) / ticks_per_s,
                     .ram_bytes = field(24) * sysconf(_SC_PAGESIZE)};
}

std::optional<double> Procfs::boot_time_unix_s() const {
  return number(before(after(read("stat"), "\nbtime "), "\n"));
}

std::vector<std::string> Procfs::arguments(std::int64_t pid) const {
  std::vector<std::string> words = split_at(read(pid, "cmdline"), '\0');
  while (!words.empty() && words.back().empty()) words.pop_back();
  return words;
}

std::vector<std::string> Procfs::mapped_files(std::int64_t pid) const {
  const std::string text = read(pid, "maps");
  std::set<std::string_view> files;
  for (std::string_view rest = text; !rest.empty();) {
    const std::string_view line = take_line(rest);
    if (const std::size_t start = line.find('/'); start != std::string_view::npos) {
      files.insert(line.substr(start));
    }
  }
  return {files.begin(), files.end()};
}

Text Procfs::user(std::int64_t pid) const {
  const std::string status = read(pid, "status");
  const Count uid = whole_number(before(after(status, "\nUid:\t"), "\t"));
  if (!uid) return {};
  // A saved tree's users are another machine's.
  if (!is_live() && *uid != 0) return std::to_string(*uid);
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 4096> room{};
  getpwuid_r(static_cast<uid_t>(*uid), &entry, room.data(), room.size(), &found);
  return found != nullptr ? found->pw_name : std::to_string(*uid);
}

Text Procfs::slurm_job(std::int64_t pid) const {
  // Anyone may read a process's cgroup, and only its owner its environment.
  const std::string cgroup = read(pid, "cgroup");
  const std::string_view job = after(after(cgroup, "slurm"), "/job_");
  const Count id = whole_number(job.substr(0, job.find_first_of("/\n")));
  return id ? std::to_string(*id) : variable(pid, "SLURM_JOB_ID");
}

std::map<std::string, std::string> Procfs::variables(std::int64_t pid,
                                                     std::string_view prefix) const {
  std::map<std::string, std::string> found;
  for (const std::string& entry : split_at(read(pid, "environ"), '\0')) {
    if (entry.starts_with(prefix)) found.emplace(before(entry, "="), after(entry, "="));
  }
  return found;
}

Text Procfs::variable(std::int64_t pid, std::string_view name) const {
  const std::string value = variables(pid, name)[std::string(name)];
  return value.empty() ? Text() : Text(value);
}

std::string Procfs::reach(std::int64_t pid, const std::string& its_path) const {
  return path(pid, its_path.starts_with('/') ? "root" : "cwd/") + its_path;
}

bool Listener::is_still_held() const { return link_of(descriptor) == socket; }

std::vector<Listener> Procfs::loopback_listeners(std::int64_t pid) const {
  std::map<std::string, std::string> descriptors;
  for (const fs::path& descriptor : entries_of(path(pid, "fd"))) {
    const std::string link = link_of(descriptor);
    if (link.starts_with("socket:")) descriptors[link] = descriptor;
  }
  if (descriptors.empty()) return {};
  // Our own tables, not the process's: in another namespace its port is someone else's here.
  const std::string tables = read("net/tcp") + read("net/tcp6");
  std::vector<Listener> listeners;
  std::set<std::string> of_others;
  for (std::string_view rest = tables; !rest.empty();) {
    const std::vector<std::string_view> fields = words_of(take_line(rest));
    constexpr std::string_view listening = "0A";
    if (fields.size() < 10 || fields[3] != listening) continue;
    const std::string host = loopback_host(before(fields[1], ":"));
    const std::optional<std::uint64_t> port = hex_number(after(fields[1], ":"));
    if (host.empty() || !port) continue;
    const std::string address = host + ':' + std::to_string(*port);
    const auto own = descriptors.find("socket:[" + std::string(fields[9]) + ']');
    if (own == descriptors.end()) {
      of_others.insert(address);
    } else {
      listeners.push_back({.address = address, .descriptor = own->second, .socket = own->first});
    }
  }
  std::erase_if(listeners, [&](const Listener& at) { return of_others.contains(at.address); });
  return listeners;
}

}  // namespace memprof::top

#include "cli/top/host/process_table.hpp"

#include <algorithm>
#include <cmath>

#include "cli/top/formats/scan.hpp"
#include "cli/top/host/recognise.hpp"
#include "cli/top/host/secrets.hpp"

namespace memprof::top {
namespace {

constexpr std::size_t longest_command = 1000;
constexpr double guess_period_s = 10;

double tenths(double value) { return std::round(value * 10) / 10; }

void fill(Process& process, Process facts, std::optional<Kind> kind, Match match) {
  facts.gpus = std::move(process.gpus);
  // Browsers and games map video libraries too; the driver's word that it draws counts for more.
  const bool draws = process.kind == Kind::graphics && kind == Kind::video;
  facts.kind = draws ? process.kind : kind.value_or(process.kind);
  facts.match = match;
  process = std::move(facts);
}

}  // namespace

ProcessTable::ProcessTable(Procfs proc)
    : proc_(std::move(proc)), boot_time_unix_s_(proc_.boot_time_unix_s()) {}

void ProcessTable::identify(Entry& entry, double now_s) const {
  Process& facts = entry.facts;
  const Words arguments = proc_.arguments(facts.pid);
  const Words mapped = proc_.mapped_files(facts.pid);
  if (!arguments.empty()) {
    facts.name = name_without_secrets(program_name(arguments)).substr(0, longest_command);
    facts.command = without_secrets(arguments).substr(0, longest_command);
  }
  facts.user = proc_.user(facts.pid);
  facts.runtime = runtime_of(arguments, mapped);
  facts.libraries = libraries_of(mapped);
  facts.slurm_job = proc_.slurm_job(facts.pid);
  entry.kind = kind_of(arguments, mapped);
  entry.may_use_gpu = mapped.empty() || maps_driver(mapped);
  // Libraries are loaded early in a process's life, and a large map takes milliseconds to read.
  entry.next_identify_s = now_s + std::clamp(now_s - entry.first_seen_s, 5.0, 300.0);
}

const ProcessTable::Entry& ProcessTable::look_up(std::int64_t pid, double now_s) {
  const auto [place, is_new] = entries_.try_emplace(pid);
  Entry& entry = place->second;
  if (is_new || now_s - entry.stat_read_s >= shortest_cpu_window_s) {
    const std::optional<ProcessStat> stat = proc_.stat(pid);
    const std::optional<ProcessStat> last = entry.stat;
    if (stat && last && stat->start_s == last->start_s) {
      // A saved tree's counters stand still, which is no measurement.
      if (proc_.is_live() || entry.facts.cpu_pct || stat->cpu_s != last->cpu_s)
        entry.facts.cpu_pct =
            tenths(100 * (stat->cpu_s - last->cpu_s) / (now_s - entry.stat_read_s));
    } else {
      entry = {.facts = {.pid = pid}, .first_seen_s = now_s, .next_identify_s = now_s};
      if (stat) entry.facts.name = name_without_secrets(stat->name);
    }
    entry.stat = stat;
    entry.stat_read_s = now_s;
    if (stat) {
      entry.facts.ram_bytes = stat->ram_bytes;
      if (boot_time_unix_s_) entry.facts.start_time_unix_s = *boot_time_unix_s_ + stat->start_s;
      if (now_s >= entry.next_identify_s) identify(entry, now_s);
    }
  }
  entry.in_use = true;
  return entry;
}

/// The one process here that holds a CUDA context and that the driver does not list.
Count ProcessTable::guess_local_pid(const std::vector<Process>& processes, double now_s) {
  if (guessed_at_s_ && now_s - *guessed_at_s_ < guess_period_s) return guess_;
  guessed_at_s_ = now_s;
  std::vector<std::int64_t> unlisted = proc_.pids();
  std::erase_if(unlisted, [&](std::int64_t pid) {
    return std::ranges::count(processes, pid, &Process::pid) > 0 ||
           !contains(proc_.read(pid, "maps"), "/dev/nvidia-uvm");
  });
  guess_ = unlisted.size() == 1 ? Count(unlisted[0]) : Count();
  return guess_;
}

void ProcessTable::describe(std::vector<Process>& processes, Count wanted, double now_s) {
  for (auto& [pid, entry] : entries_) entry.in_use = false;
  for (Process& process : processes) {
    const Entry& entry = look_up(process.pid, now_s);
    // A source that found the pid in /proc has said that it is exact.
    if (entry.stat && (entry.may_use_gpu || process.match == Match::exact))
      fill(process, entry.facts, entry.kind, Match::exact);
  }
  std::erase_if(processes, [&](const Process& process) {
    return proc_.is_live() && process.match == Match::exact && !entries_[process.pid].stat;
  });

  // In a container the driver may give the host's pids. With one left on each side, they pair up.
  if (std::ranges::count(processes, Match::none, &Process::match) == 1) {
    const Count pid = guess_local_pid(processes, now_s);
    if (pid && std::ranges::count(processes, *pid, &Process::pid) == 0) {
      const Entry& entry = look_up(*pid, now_s);
      Process& stranger = *std::ranges::find(processes, Match::none, &Process::match);
      if (entry.stat) fill(stranger, entry.facts, entry.kind, Match::guessed);
    }
  }

  if (wanted) {
    const Entry& entry = look_up(*wanted, now_s);
    const auto is_it = [&](const Process& process) { return process.pid == *wanted; };
    const auto listed = std::ranges::find_if(processes, is_it);
    if (entry.stat && (listed == processes.end() || listed->match == Match::none)) {
      std::erase_if(processes, is_it);
      fill(processes.emplace_back(), entry.facts, entry.kind, Match::exact);
    }
  }
  std::erase_if(entries_, [](const auto& at) { return !at.second.in_use; });
}

System SystemMeter::read(double now_s) {
  if (read_at_s_ && now_s - *read_at_s_ < shortest_cpu_window_s) return system_;
  const std::string memory = proc_.read("meminfo");
  const Count total_kib = whole_number(before(after(memory, "MemTotal:"), "kB"));
  const Count available_kib = whole_number(before(after(memory, "MemAvailable:"), "kB"));
  system_ = {};
  if (total_kib) system_.ram_total_bytes = *total_kib * kib;
  if (total_kib && available_kib) system_.ram_used_bytes = (*total_kib - *available_kib) * kib;

  // "cpu user nice system idle iowait irq softirq steal", then times that those already include.
  const std::string stat = proc_.read("stat");
  const std::vector<std::string_view> ticks = words_of(before(stat, "\n"));
  double busy = 0;
  double all = 0;
  for (std::size_t i = 1; i < ticks.size() && i <= 8; ++i) {
    all += number(ticks[i]).value_or(0);
    if (i != 4 && i != 5) busy += number(ticks[i]).value_or(0);
  }
  if (read_at_s_ && all > all_ticks_) {
    system_.cpu_pct =
        tenths(std::clamp(100 * (busy - busy_ticks_) / (all - all_ticks_), 0.0, 100.0));
  }
  busy_ticks_ = busy;
  all_ticks_ = all;
  read_at_s_ = now_s;
  return system_;
}

}  // namespace memprof::top

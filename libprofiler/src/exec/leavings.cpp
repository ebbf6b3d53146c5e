#include "exec/leavings.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/files.hpp"
#include "base/json.hpp"
#include "base/units.hpp"
#include "exec/environment.hpp"

namespace memprof::exec {
namespace {

template <class Mapped>
std::optional<Mapped> read_mapped(const std::filesystem::path& path) {
  const std::string bytes = read_bytes(path, mib);
  std::optional<Mapped> value;
  if (bytes.size() == sizeof(Mapped)) std::memcpy(&value.emplace(), bytes.data(), bytes.size());
  return value;
}

std::vector<virtual_gpu::Seat> read_seats(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / virtual_gpu::board_name;
  if (!std::filesystem::exists(path)) return {};
  const auto board = read_mapped<virtual_gpu::Board>(path).value_or(virtual_gpu::Board{});
  return {board.begin(), std::ranges::find(board, 0, &virtual_gpu::Seat::pid)};
}

}  // namespace

bool has_unanswered_failure(const std::filesystem::path& folder) {
  return std::ranges::any_of(read_seats(folder), [&](const virtual_gpu::Seat& seat) {
    const auto path = folder / (std::to_string(seat.pid) + virtual_gpu::tally_extension);
    const auto tally = seat.failed_bytes > 0 && is_file(path)
                           ? read_mapped<virtual_gpu::Tally>(path)
                           : std::nullopt;
    return tally && tally->launches == seat.launches_at_failure;
  });
}

bool CardUse::allocated() const {
  if (seat && (seat->committed.peak > 0 || seat->failed_bytes > 0 || seat->managed.peak > 0))
    return true;
  return std::ranges::any_of(stretches, [](const auto& s) {
    return s.second.runs[0].memory.peak_reserved_bytes > 0 || s.second.runs[0].out_of_memory;
  });
}

std::map<long, Process> read_leavings(const std::filesystem::path& folder) {
  std::map<long, Process> processes;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    const std::filesystem::path& path = entry.path();
    const long pid = std::strtol(path.filename().c_str(), nullptr, 10);
    if (pid <= 0) continue;
    Process& process = processes[pid];
    if (path.extension() == ".done") {
      std::error_code never_asked;
      process.complete = true;
      process.ended_first = entry.last_write_time() < std::filesystem::last_write_time(
                                                          folder / exec_ending_name, never_asked);
    }
    if (path.extension() == ".note") process.note = read_bytes(path, mib);
    if (path.extension() == ".pool") {
      const Json pool = parse_json(read_text(path, mib));
      process.pool = {pool.at("tokens"), pool.at("context"), pool.at("sequences"),
                      pool.at("replica")};
    }
    if (path.extension() == virtual_gpu::tally_extension)
      process.tally = read_mapped<virtual_gpu::Tally>(path);
    if (path.extension() == ".json") {
      Profile stretch = Profile::load(path);
      const std::int64_t device = stretch.runs.at(0).device.index.value_or(0);
      CardUse& use = process.devices[device];
      use.card = device;
      use.stretches[std::strtol(path.stem().extension().c_str() + 1, nullptr, 10)] =
          std::move(stretch);
    }
  }
  for (const virtual_gpu::Seat& seat : read_seats(folder)) {
    CardUse& use = processes[seat.pid].devices[seat.device];
    use.card = seat.card;
    use.seat = seat;
  }
  return processes;
}

}  // namespace memprof::exec

#include "cli/top/devices.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <set>

#include "base/text.hpp"
#include "cli/top/formats/scan.hpp"
#include "memprof/error.hpp"

namespace memprof::top {
namespace {

constexpr std::string_view flag_name = "--devices";

bool is_uuid(std::string_view item) {
  return lower_case(item).starts_with("gpu-") || lower_case(item).starts_with("mig-");
}

/// Empty unless `item` is an index or a range.
std::vector<std::int64_t> indices_of(std::string_view item) {
  const std::size_t dash = item.find('-');
  const Count first = whole_number(item.substr(0, dash));
  const Count last = dash == std::string_view::npos ? first : whole_number(item.substr(dash + 1));
  std::vector<std::int64_t> indices;
  if (!first || !last || *last > largest_gpu_index) return indices;
  for (std::int64_t index = *first; index <= *last; ++index) indices.push_back(index);
  return indices;
}

/// False if `item` names a GPU that is not there.
bool add_matches(const Snapshot& snapshot, std::string_view item, std::set<std::int64_t>& chosen) {
  std::vector<std::int64_t> indices = indices_of(item);
  const auto is_named = [&](const Text& uuid) {
    return is_uuid(item) && lower_case(uuid.value_or("")).starts_with(lower_case(item));
  };
  for (const Gpu& gpu : snapshot.gpus) {
    if (is_named(gpu.uuid) || std::ranges::any_of(gpu.instances, is_named, &Instance::uuid)) {
      indices.push_back(gpu.index);
    }
  }
  chosen.insert(indices.begin(), indices.end());
  return !indices.empty() && std::ranges::all_of(indices, [&](std::int64_t index) {
    return snapshot.find_gpu(index) != nullptr;
  });
}

bool cuda_may_number_otherwise(const Snapshot& snapshot, const DeviceChoice& choice) {
  const char* order = std::getenv("CUDA_DEVICE_ORDER");
  return choice.origin == "CUDA_VISIBLE_DEVICES" && !is_uuid(choice.list) &&
         (order == nullptr || std::string_view(order) != "PCI_BUS_ID") &&
         std::ranges::any_of(snapshot.gpus,
                             [&](const Gpu& gpu) { return gpu.name != snapshot.gpus[0].name; });
}

/// The cards that a choice is among. A variable counts NVIDIA's, and Slurm's any if there are none.
Snapshot candidates_of(const Snapshot& snapshot, const DeviceChoice& choice) {
  Snapshot candidates{.gpus = snapshot.gpus};
  if (choice.origin == flag_name) return candidates;
  std::erase_if(candidates.gpus, [](const Gpu& gpu) { return gpu.vendor != "nvidia"; });
  if (candidates.gpus.empty() && choice.origin.starts_with("SLURM"))
    candidates.gpus = snapshot.gpus;
  return candidates;
}

}  // namespace

DeviceChoice choose_devices(const Text& flag) {
  if (flag) {
    if (lower_case(*flag) == "all") return {};
    for (const std::string& item : split_at(*flag, ',')) {
      if (is_uuid(trimmed(item)) || !indices_of(item).empty()) continue;
      throw InputError(
          fmt::format("--devices {} is not a list such as 0,2-3, UUIDs or all", in_quotes(*flag)));
    }
    return {.origin = std::string(flag_name), .list = *flag};
  }
  for (const char* name : {"CUDA_VISIBLE_DEVICES", "SLURM_STEP_GPUS", "SLURM_JOB_GPUS"}) {
    if (const char* value = std::getenv(name)) return {.origin = name, .list = value};
  }
  return {};
}

void keep_devices(Snapshot& snapshot, const DeviceChoice& choice) {
  if (choice.origin.empty()) return;
  const Snapshot candidates = candidates_of(snapshot, choice);
  if (candidates.gpus.empty()) return;
  std::set<std::int64_t> chosen;
  for (const std::string& item : split_at(choice.list, ',')) {
    if (add_matches(candidates, trimmed(item), chosen)) continue;
    if (choice.origin == flag_name) {
      std::vector<std::string> present;
      present.reserve(snapshot.gpus.size());
      for (const Gpu& gpu : snapshot.gpus) present.push_back(std::to_string(gpu.index));
      throw InputError(fmt::format("--devices names {}, but the source's GPUs are {}",
                                   in_quotes(item), joined(present)));
    }
    // Slurm's indices are the node's, while a job's cgroup numbers its own GPUs from 0.
    snapshot.warn(fmt::format("{}={} does not name this source's GPUs, so all are shown",
                              choice.origin, in_quotes(choice.list)));
    return;
  }
  if (chosen.size() == candidates.gpus.size()) return;
  if (choice.origin != flag_name) {
    snapshot.warn(fmt::format("{} selects {} of {} GPUs; --devices all shows the rest",
                              choice.origin, chosen.size(), candidates.gpus.size()));
  }
  if (cuda_may_number_otherwise(candidates, choice)) {
    snapshot.warn(
        "CUDA may number these unlike cards differently; set CUDA_DEVICE_ORDER=PCI_BUS_ID");
  }
  for (const Gpu& gpu : snapshot.gpus) {
    if (candidates.find_gpu(gpu.index) == nullptr) chosen.insert(gpu.index);
  }
  std::erase_if(snapshot.gpus, [&](const Gpu& gpu) { return !chosen.contains(gpu.index); });
  std::erase_if(snapshot.processes, [&](const Process& process) {
    return !process.gpus.empty() && std::ranges::none_of(process.gpus, [&](const GpuUse& use) {
      return chosen.contains(use.index);
    });
  });
}

}  // namespace memprof::top

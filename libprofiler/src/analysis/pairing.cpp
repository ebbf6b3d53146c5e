#include "analysis/pairing.hpp"

#include <unordered_map>

#include "profile/run_fields.hpp"

namespace memprof {

std::string pairing_key(const Profile& profile, const Run& run, bool with_device) {
  // CI runners differ in their processors, which changes no byte.
  const std::string device = run.device.kind == DeviceKind::cpu ? "cpu" : device_name(run.device);
  OrderedJson key = {with_device ? device : ""};
  if (run.workload) {
    Workload workload = *run.workload;
    workload.options = workload.options.resolved();
    workload.options.runtime_version.reset();
    key.push_back(profile.model ? profile.model->name : "");
    key.push_back(to_json_value(workload));
  } else {
    key.push_back(run.label);
  }
  return compact_json(key);
}

std::string device_name(const Device& device) {
  if (device.kind == DeviceKind::cpu) return "CPU " + device.name;
  return (device.kind == DeviceKind::virtual_gpu ? "virtual " : "") + device.name;
}

std::vector<RunPair> pair_runs(const Profile& base, const Profile& next, bool across_devices) {
  std::vector<RunPair> pairs;
  pairs.reserve(base.runs.size());
  for (const Run& run : base.runs) pairs.push_back({.base = &run});
  std::vector<bool> taken(next.runs.size());
  // Runs that share a key, as those of two like cards do, go by their ids first.
  for (const int pass : {0, 1, 2}) {
    const bool with_device = pass < 2;
    const auto key = [&](const Profile& profile, const Run& run) {
      return pairing_key(profile, run, with_device) + (pass == 0 ? run.id : "");
    };
    std::unordered_map<std::string, std::vector<std::size_t>> free;
    for (std::size_t i = next.runs.size(); i-- > 0;) {
      if (!taken[i]) free[key(next, next.runs[i])].push_back(i);
    }
    for (RunPair& pair : pairs) {
      if (pair.next != nullptr) continue;
      const auto found = free.find(key(base, *pair.base));
      if (found == free.end() || found->second.empty()) continue;
      taken[found->second.back()] = true;
      pair.next = &next.runs[found->second.back()];
      found->second.pop_back();
      if (with_device || across_devices) continue;
      throw InputError(fmt::format(
          "the baseline ran on {} and the new profile on {}; --across-devices compares them anyway",
          in_quotes(device_name(pair.base->device)), in_quotes(device_name(pair.next->device))));
    }
  }
  for (std::size_t i = 0; i < next.runs.size(); ++i) {
    if (!taken[i]) pairs.push_back({.next = &next.runs[i]});
  }
  return pairs;
}

}  // namespace memprof

// Finds each baseline run's counterpart in another profile.
#pragma once

#include "memprof/profile.hpp"

namespace memprof {

/// One of them is null for a run that has no counterpart.
struct RunPair {
  const Run* base = nullptr;
  const Run* next = nullptr;
};

/// By model, device and workload, or by device and label. In the baseline's order, then the runs
/// that only `next` has. Throws InputError if runs differ only in their device, unless that is
/// allowed.
std::vector<RunPair> pair_runs(const Profile& base, const Profile& next, bool across_devices);

/// Equal for runs that can pair.
std::string pairing_key(const Profile& profile, const Run& run, bool with_device);

/// As "virtual Tesla T4".
std::string device_name(const Device& device);

}  // namespace memprof

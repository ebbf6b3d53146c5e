// A change to a workload that advice can propose.
#pragma once

#include <functional>
#include <span>

#include "memprof/profile.hpp"

namespace memprof {

/// What a search varies.
enum class Axis : std::uint8_t { batch, context, gpus };

/// An engine whose command fixed its longest context then takes this one.
void set_axis(Workload& workload, Axis axis, std::int64_t value);

/// What a change does to the output, from the least to the most.
enum class Harm : std::uint8_t { none, fp16, weights_8bit, cache_8bit, weights_4bit, overflow };

/// The setting in a program that has no other way.
inline constexpr const char* always_so = "always so";

struct Change {
  std::string action;
  /// memprof's. The first names the option.
  std::vector<std::string> flags;
  std::function<void(Workload&)> apply;
  /// As Recommendation's.
  std::map<std::string, std::string> settings;
  Harm harm = Harm::none;
  /// Whether those settings run other kernels than the rerun does.
  bool has_other_kernels = false;
  /// The changes that have this are also tried together.
  bool needs_partner = false;
};

/// The change that sets one of the options, as its flag would.
Change option_change(std::string action, const std::string& key, const std::string& value,
                     Harm harm = Harm::none);
Change dtype_change(std::string action, Dtype dtype, Harm harm);

/// For an engine that is started for a longer context than its users need.
Change trimmed_length(std::int64_t context);

/// All of them as one. No two may set the same option.
Change combined(std::span<const Change> changes);

inline Workload changed(Workload workload, const Change& change) {
  change.apply(workload);
  return workload;
}

}  // namespace memprof

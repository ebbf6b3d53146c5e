// A profile's runs, arranged as a report shows them.
#pragma once

#include <string>
#include <vector>

#include "base/units.hpp"
#include "memprof/profile.hpp"
#include "profile/finalise.hpp"

namespace memprof::render {

/// One dtype's runs, by batch and then context; or a single run that has no workload.
struct Series {
  std::string title;
  std::vector<const Run*> runs;
  /// The run at the view's most demanding workload. Null if the job stopped before it.
  const Run* focus = nullptr;
};

/// The runs on one device that differ only in dtype, batch and context.
struct View {
  const Profile& profile;
  Units units;
  /// Stands for what they share.
  const Run& first;
  std::vector<Series> series;
  /// "context 4k" or "batch 8, context 4k"; empty without a workload.
  std::string focus_name;
  bool several_batches = false;

  /// The series' title and its workload, as "fp16 at context 4k".
  std::string title_at(const Series& one, const Run& run) const;
  /// The series that have a focus.
  std::vector<const Series*> focused() const;
  std::string size(std::int64_t bytes) const { return format_size(bytes, units); }
  std::string workload_name(const Workload& workload) const;
};

std::vector<View> make_views(const Profile& profile, Units units);

/// Orders runs by their tokens, and then by their context.
std::pair<double, std::int64_t> demand(const Run* run);

/// One unit for a whole table.
struct Scale {
  Scale(std::int64_t largest_bytes, Units units);
  std::string operator()(std::int64_t bytes) const;

  std::string unit;
  double unit_bytes;
  int decimals;
};

/// 0.283 as "28%".
std::string percent(double share);
std::string money(const std::string& currency, double amount);
/// As "+1 MiB", and as "+2.5%".
std::string signed_size(std::int64_t bytes, Units units);
std::string signed_share(double base, double next);
/// Zero when `whole` is.
double share_of(std::int64_t part, std::int64_t whole);
/// "int8", or "FP8, as stored".
std::string dtype_words(Dtype dtype, const std::optional<std::string>& stored_as);

}  // namespace memprof::render

// Finds the largest batch or context that fits, in few runs.
#pragma once

#include <functional>

#include "models/runtimes/runtime.hpp"

namespace memprof {

inline constexpr int most_search_runs = 12;
inline constexpr std::int64_t context_step = 256;

struct Found {
  /// The run at the answer. Unset when even the smallest value does not fit.
  std::optional<Run> run;
  /// The value that was seen not to fit. Unset when the answer is the limit of the search.
  std::optional<std::int64_t> too_large;
  /// Whether the answer is the limit, or `too_large` is the next step up.
  bool confirmed = false;
  int runs = 0;
  /// An estimate of what each further sequence, or each further token of the context, takes.
  std::optional<double> bytes_each;
};

struct Search {
  Axis axis = Axis::batch;
  /// The value on `axis` is ignored.
  Workload workload;
  std::int64_t limit = 0;
  /// The smallest value, but for a context.
  std::int64_t least = 1;
  /// By how much the card that `run` uses is smaller than the one that its Runs describe.
  std::int64_t margin_bytes = 0;
  /// Whether the memory may stop growing, as when a program's data runs out. Two runs that take the
  /// same then lead straight to the limit.
  bool may_level_off = false;
  /// Runs by rule cost nothing, so there may be any number of them.
  bool by_rule = false;
  /// Whether a run that is too close to call counts as too large.
  bool is_strict = false;
  std::function<Run(const Workload&)> run;
};

/// Makes at most most_search_runs, unless by rule. Throws RunError if a run fails for another
/// reason than memory.
Found find_largest(const Search& search);

}  // namespace memprof

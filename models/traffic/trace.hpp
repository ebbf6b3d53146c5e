// A log of real requests, in CSV or JSON Lines. docs/plan.md lists the fields that are read.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "models/traffic/scheduler.hpp"

namespace memprof::traffic {

struct Trace {
  std::vector<Lengths> requests;
  /// The rows without a prompt or a reply, as those of failed requests are.
  std::int64_t skipped = 0;
  /// In its busiest stretch. Where that is unset, `no_rate` says why.
  std::optional<double> requests_per_s;
  std::string no_rate;
};

/// Throws InputError, which names `source`.
Trace read_trace(std::string_view text, const std::string& source);

}  // namespace memprof::traffic

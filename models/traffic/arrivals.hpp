// The times in a log of requests, and the rate of its busiest stretch.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace memprof::traffic {

/// Of an ISO 8601 time, or a Unix time of any precision. Unset for anything else.
std::optional<double> calendar_seconds(const std::string& text);

class Arrivals {
 public:
  /// Such a time, or a number of `unit_s` seconds.
  void add(const std::string& text, std::optional<double> unit_s);
  /// Unset if a time could not be read, or none differs. `problem` then says so.
  std::optional<double> busiest_rate();
  const std::string& problem() const { return problem_; }

 private:
  std::vector<double> seconds_;
  std::string problem_;
};

}  // namespace memprof::traffic

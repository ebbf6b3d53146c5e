// From what is said of the traffic to the load that is simulated, and its targets.
#pragma once

#include "models/questions/rent/rent.hpp"

namespace memprof {

struct Demand {
  traffic::Load load;
  traffic::Targets targets;
  /// What the servers are started for. No request is longer.
  std::int64_t context = 0;
  /// The mean of each, and a prompt at the targets' percentile.
  double prompt_tokens = 0;
  double reply_tokens = 0;
  double long_prompt_tokens = 0;
};

/// `longest` is the context that was asked for, if `is_fixed`, and else the most that the model or
/// the command takes. Throws InputError.
Demand demand_of(const TrafficRequest& asked, std::int64_t longest, bool is_fixed,
                 std::vector<std::string>& notes);

}  // namespace memprof

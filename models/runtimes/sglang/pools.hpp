// How SGLang divides a budget among its pools: of tokens, of windows, and of recurrent states.
#pragma once

#include "models/runtimes/sglang/weights.hpp"

namespace memprof::sglang {

struct Pools {
  /// Its log's max_total_num_tokens, the windows' tokens, and max_mamba_cache_size.
  std::int64_t tokens = 0;
  std::int64_t window_tokens = 0;
  std::int64_t states = 0;
  /// All of them on each stage, with the draft's.
  std::vector<std::int64_t> stage_bytes;
  /// Its log's max_running_requests, and the same but for a limit that grows with the budget.
  std::int64_t requests = 0;
  std::int64_t fixed_requests = 0;
  /// Those that the fullest pool holds at the workload's context; and the fullest of those that
  /// grow with the budget.
  double users = 0;
  double growing_users = 0;
  /// Why it would not start with so little. Empty if it would.
  std::string shortage;
};

Pools divide_budget(std::int64_t budget_bytes, const Loaded& loaded, const Settings& settings,
                    const Workload& workload);

}  // namespace memprof::sglang

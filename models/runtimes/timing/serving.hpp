// A server that has started, as the simulation of its traffic needs it.
#pragma once

#include <memory>

#include "analysis/timing/latency.hpp"
#include "models/architecture/model_spec.hpp"
#include "models/traffic/simulation.hpp"

namespace memprof {

struct Serving {
  /// Every layer, as one GPU of its stage has it. A draft may have none.
  std::shared_ptr<const ModelSpec> share;
  std::shared_ptr<const ModelSpec> draft;
  /// With the engine's defaults, and the dtype that it loaded.
  Workload workload;
  /// Of one data-parallel replica.
  traffic::Policy policy;
  /// Whether those replicas keep in step. If not, each is a server of its own.
  bool shares_experts = false;
  /// The most that decode from a graph. Unset is all.
  std::optional<std::int64_t> graph_sequences;
};

/// What is allowed for, at the bad end of our error.
struct Allowance {
  double slowness = 1;
  double pool_share = 1;
  /// For each request, before the scheduler has it.
  double delay_ms = 0;
  double most_requests_per_s = INFINITY;
};

/// Its copies share the prices that they have worked out, and so are for one thread.
class PricedServer {
 public:
  PricedServer(const Serving& serving, const Gpu& gpu);

  traffic::Server simulated(const Host& host, const Allowance& allowance = {}) const;

 private:
  class Steps;
  std::shared_ptr<Steps> steps_;
};

}  // namespace memprof

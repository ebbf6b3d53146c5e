// A server that has started, as the simulation of its traffic needs it.
#pragma once

#include <memory>

#include "base/json.hpp"
#include "hardware/catalogue.hpp"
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

/// What a serving engine's processes add to its kernels. bench/served.py fits serving_host.json.
struct ServingHost {
  /// Between two steps, and besides for each sequence.
  double step_ms = 0;
  double sequence_ms = 0;
  /// To launch a layer, in a step that no graph holds. The GPU's work can hide it.
  double layer_ms = 0;
  /// As traffic::Server's.
  double request_ms = 0;
  double prompt_token_ms = 0;
  /// The likely range of a token's time, as multiples of the prediction.
  double low = 1;
  double high = 1;

  static ServingHost from(const Json& json);
};
const ServingHost& typical_serving_host();

/// Its copies share the prices that they have worked out, and so are for one thread.
class PricedServer {
 public:
  PricedServer(const Serving& serving, const Gpu& gpu);

  /// With steps that take `slowness` times their price, and with that share of its pool.
  traffic::Server simulated(const ServingHost& host, double slowness = 1,
                            double pool_share = 1) const;

 private:
  class Steps;
  std::shared_ptr<Steps> steps_;
};

}  // namespace memprof

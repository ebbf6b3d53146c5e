// A model that `vllm serve` serves.
#pragma once

#include "models/runtimes/pooled/model.hpp"

namespace memprof::vllm {

const FlagTable& flag_table();

class Model : public pooled::Model {
 public:
  explicit Model(const Request& asked);

  pooled::Rules rules(const Gpu& gpu) const override;
  Deployment deployment_of(const Workload& workload, const Gpu& gpu) const override;
  RunnerOptions with_defaults(const Workload& workload, const Gpu& gpu) const override;
  // changes.cpp
  std::vector<Change> changes(const Run& baseline) const override;
};

}  // namespace memprof::vllm

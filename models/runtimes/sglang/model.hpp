// A model that `sglang serve` serves.
#pragma once

#include "models/runtimes/pooled/model.hpp"

namespace memprof::sglang {

class Model : public pooled::Model {
 public:
  explicit Model(const Request& asked);

  pooled::Rules rules(const Gpu& gpu) const override;
  Deployment deployment_of(const Workload& workload, const Gpu& gpu) const override;
  // changes.cpp
  std::vector<Change> changes(const Run& baseline) const override;

 private:
  double image_factor_;
};

}  // namespace memprof::sglang

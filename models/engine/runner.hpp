// Turns Tasks into Runs on one device.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "models/workers/protocol.hpp"

namespace memprof::runner {

class Runner {
 public:
  /// `device` is as in Greeting::device, and must be usable.
  Runner(const std::string& device, std::function<void(const std::string&)> on_step);
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;
  ~Runner();

  Ready ready() const;

  /// Its Run, which may be a failed one; or a refusal of the model.
  Reply answer(const Task& task);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace memprof::runner

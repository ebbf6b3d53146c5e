// Profiles one forward pass of a TorchScript model.
#pragma once

#include <c10/core/Device.h>

#include <functional>

#include "models/workers/protocol.hpp"

namespace memprof::runner {

/// Answers with the run and the model's parameters. Throws InputError for a file that does not
/// load, or inputs that the model does not take.
Reply run_script(const Task& task, c10::Device device, bool timed,
                 const std::function<void(const std::string&)>& on_step);

}  // namespace memprof::runner

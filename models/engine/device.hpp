// The worker's one device: whether it can be used, and putting it into a known state.
#pragma once

#include <c10/core/Device.h>

#include <exception>
#include <optional>
#include <string>

#include "memprof/workload.hpp"

namespace memprof::runner {

/// `name` is as in Greeting::device. Unset when the device can be used.
std::optional<std::string> why_unusable(const std::string& name);

/// Makes it the current device, and pins LibTorch's choices that differ from card to card.
c10::Device open_device(const std::string& name);

/// Gives back everything that LibTorch holds, so that a run does not depend on those before it.
void reset_allocator(c10::Device device, Allocator allocator);

/// As NVML spells it.
std::string uuid_of(c10::Device device);

/// An error's message, without LibTorch's stack trace.
std::string first_line(const std::exception& error);

}  // namespace memprof::runner

// What the driver takes of a card beyond its context. driver_costs.json holds the figures and their
// sources.
#pragma once

#include "hardware/catalogue.hpp"

namespace memprof {

/// The value of virtual_gpu::costs_variable.
std::string describe_driver_costs(const Gpu& gpu);

}  // namespace memprof

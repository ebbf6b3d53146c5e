// What the driver takes of a card beyond its context. driver_costs.json holds the figures and their
// sources.
#pragma once

#include "hardware/catalogue.hpp"

namespace memprof {

/// Bytes by name. A card lacks those that its context includes, or that it has no use for.
std::map<std::string, std::int64_t> driver_costs(const Gpu& gpu);

/// The value of virtual_gpu::costs_variable.
std::string describe_driver_costs(const Gpu& gpu);

/// What the driver holds on each of `ranks` cards that share a model through torch.distributed, as
/// Memory's outside_parts.
std::map<std::string, std::int64_t> outside_parts_with_nccl(const Gpu& gpu, std::int64_t ranks);

}  // namespace memprof

// What to type on each machine of a rental.
#pragma once

#include "models/questions/rent/rent.hpp"

namespace memprof {

/// `has_nodes` is whether its command is one that each machine of a server runs.
std::vector<RentedMachines> machines_of(const Rental& rental, bool has_nodes);

}  // namespace memprof

// The ways to start one engine that a plan tries, whatever the card.
#pragma once

#include "models/questions/rent/rent.hpp"

namespace memprof {

/// Of those that cost the same, the plainer comes first. Throws InputError for a degree that was
/// asked for and does not divide the model.
std::vector<Workload> setups_of(const RentalRequest& asked, const LoadedModel& loaded);

}  // namespace memprof

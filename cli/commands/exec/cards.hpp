// One program on each of several cards, and what those cost to rent.
#pragma once

#include <functional>

#include "exec/launch.hpp"
#include "models/questions/rent/prices.hpp"

namespace memprof::cli {

/// Has `run` run it once for each of its devices, and puts the results into one profile. It
/// succeeds if it did so on any card.
exec::Outcome run_on_each_card(const exec::Program& program, const Prices& prices,
                               const std::function<exec::Outcome(exec::Program)>& run);

}  // namespace memprof::cli

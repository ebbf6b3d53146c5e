// From the flags of `plan` to its request.
#pragma once

#include "cli/request/request.hpp"
#include "models/questions/rent/rent.hpp"

namespace memprof::cli {

/// The texts of --prices and --trace.
struct RentalFiles {
  Flag prices;
  Flag trace;
};

/// Throws as make_request does.
RentalRequest make_rental_request(RequestFlags flags, const RentalFiles& files);

}  // namespace memprof::cli

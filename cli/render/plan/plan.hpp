// What `memprof plan` found, in each format.
#pragma once

#include "cli/render/document.hpp"
#include "models/questions/rent/rent.hpp"

namespace memprof::render {

Document plan_report(const Rentals& rentals, Units units);
std::string plan_as_json(const Rentals& rentals);
std::string plan_as_csv(const Rentals& rentals);

}  // namespace memprof::render

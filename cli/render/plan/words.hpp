// How a plan's text, table and charts name its set-ups.
#pragma once

#include "cli/render/document.hpp"
#include "models/questions/rent/rent.hpp"

namespace memprof::render {

/// Those that every format shows: the results, and then the alternative.
std::vector<Rental> shown_rentals(const Rentals& all);

std::string money(const Rentals& all, double amount);
/// As "50 users" or "2.5 requests a second".
std::string load_words(const Rentals& all, double amount);
/// As "2 x 4 l40s".
std::string cards_words(const Rental& rental);
/// As "vLLM fp8 kv8 tp2 pp2".
std::string setup_words(const Rental& rental);
/// As "2 vLLM servers on 4 x l40s each, fp8, $6.88 an hour".
std::string rental_words(const Rentals& all, const Rental& rental);

Section plan_charts(const Rentals& all);

}  // namespace memprof::render

// How long a card takes over each kind of operator. bench/fit_curves.py writes curves.json.
#pragma once

#include <map>
#include <string>

#include "hardware/catalogue.hpp"

namespace memprof {

/// A kernel takes its latency, and then a smooth maximum of its traffic and its arithmetic.
struct Curve {
  double latency_ms = 0;
  double bytes_per_ms = 0;
  double flops_per_ms = 0;
  /// 1 adds the two up, and a large one takes the longer.
  double overlap = 1;

  double ms(double bytes, double flops) const;
};

struct CardCurves {
  Gpu gpu;
  /// The card whose matrix products were measured in its place. Empty if it has tables.
  std::string sibling;
  /// What joins several such cards.
  std::string link;
  /// As "product.half". A kind that the card has no table for is its nearest sibling's.
  std::map<std::string, Curve, std::less<>> by_kind;
};

/// `ranks` take part in its all-reduce.
CardCurves curves_of(const Gpu& gpu, std::int64_t ranks = 1);

}  // namespace memprof

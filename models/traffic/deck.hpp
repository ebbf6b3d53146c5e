// Seeded chance for the simulation.
#pragma once

#include <cmath>
#include <cstdint>
#include <numeric>
#include <random>
#include <vector>

namespace memprof::traffic {

/// Deals out each of `size` numbers once, in a random order, and then shuffles them again. So the
/// mean of a short run is that of a long one. The standard does not fix std::shuffle's order.
class Deck {
 public:
  Deck(std::int64_t size, unsigned seed) : cards_(size), random_(seed) {
    std::iota(cards_.begin(), cards_.end(), 0);
  }

  std::int64_t deal() {
    if (left_ == 0) left_ = cards_.size();
    std::swap(cards_[random_() % left_], cards_[left_ - 1]);
    return cards_[--left_];
  }
  /// Exponential, with a mean of 1.
  double pause() {
    return -std::log((static_cast<double>(deal()) + 0.5) / static_cast<double>(cards_.size()));
  }

 private:
  std::vector<std::int64_t> cards_;
  std::size_t left_ = 0;
  std::mt19937 random_;  // NOLINT(cert-msc32-c,cert-msc51-cpp)
};

}  // namespace memprof::traffic

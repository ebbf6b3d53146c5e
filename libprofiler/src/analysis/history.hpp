// How the memory of each run moved over many profiles.
#pragma once

#include <span>

#include "analysis/line_changes.hpp"
#include "memprof/profile.hpp"

namespace memprof {

/// It points into the profiles.
struct RunHistory {
  struct Point {
    /// The place of its profile.
    std::size_t profile = 0;
    const Run* run = nullptr;
    /// Tensors at the peak, with any threads in turns, and less a KV pool, which would always
    /// fill the card.
    std::int64_t bytes = 0;
  };
  /// A step is between two neighbours. Creep is over several, none of which is a step.
  struct Move {
    std::size_t from = 0;
    std::size_t to = 0;
    std::vector<LineChange> lines;

    bool is_creep() const { return to > from + 1; }
  };
  std::vector<Point> points;
  /// By the places of their points, in order.
  std::vector<Move> moves;
};

/// `profiles` are oldest first, and their runs pair as in a comparison. Memory has moved when it
/// changes by more than the share `least_move`.
std::vector<RunHistory> find_history(std::span<const Profile* const> profiles, double least_move);

}  // namespace memprof

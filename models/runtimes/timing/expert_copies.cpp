#include "models/runtimes/timing/expert_copies.hpp"

#include <algorithm>

#include "analysis/timing/operators.hpp"

namespace memprof {
namespace {

// The figures of Transformers' own estimate, which decide its memory whether or not they are right.
constexpr double launch_s = 12e-6;
constexpr double launches_when_copying = 73;
constexpr double launches_when_grouped = 84;
/// Where the grouped product has no kernel, it is a loop on the host.
constexpr double launches_when_looping = 82;
constexpr double loop_turn_s = 17.5e-6;
/// A copy is read, written and read again.
constexpr double passes_over_a_copy = 3;

}  // namespace

bool copying_seems_faster(const ExpertsSpec& experts, std::int64_t tokens, double bytes,
                          bool is_bf16, const CardSpeed& card) {
  if (card.bytes_per_s <= 0) return false;
  const auto count = static_cast<double>(experts.count);
  const auto picks = static_cast<double>(experts.per_token);
  const double read_s = bytes / count / card.bytes_per_s;
  const double touched = ops::experts_reached(count, picks, static_cast<double>(tokens));
  const bool has_kernel = has_grouped_kernel(is_bf16, card);
  const double sorting_s =
      has_kernel ? std::max(launches_when_grouped * launch_s, touched * read_s)
                 : launches_when_looping * launch_s + touched * (loop_turn_s + read_s);
  return std::max(launches_when_copying * launch_s,
                  passes_over_a_copy * static_cast<double>(tokens) * picks * read_s) < sorting_s;
}

}  // namespace memprof

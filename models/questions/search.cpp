#include "models/questions/search.hpp"

#include <algorithm>
#include <cmath>

#include "profile/findings.hpp"

namespace memprof {
namespace {

/// From here on, a slope that is 1% off misses by several steps.
constexpr double large_value = 256;
/// From here on, every run may be needed to close in.
constexpr double huge_value = 2048;

/// Counts in steps. It aims at where the spare bytes of the runs that fitted would reach zero, and
/// never probes where bisection could no longer finish within the runs that are left.
class Searcher {
 public:
  explicit Searcher(const Search& search)
      : search_(search),
        unit_(search.axis == Axis::context ? context_step : 1),
        first_(search.axis == Axis::context ? search.workload.new_tokens / unit_ + 1
                                            : search.least),
        last_((search.limit + unit_ - 1) / unit_),
        fits_(first_ - 1),
        fails_(last_ + 1) {}

  Found find() {
    while (fails_ - fits_ > 1 && (search_.by_rule || found_.runs < most_search_runs)) {
      probe(!search_.by_rule ? next_step() : found_.runs == 0 ? last_ : (fits_ + fails_) / 2);
    }
    // Its steps were not chosen to measure a slope.
    if (search_.by_rule) found_.bytes_each.reset();
    found_.confirmed = fails_ - fits_ <= 1;
    if (fails_ <= last_) found_.too_large = value_of(fails_);
    return found_;
  }

 private:
  std::int64_t value_of(std::int64_t step) const { return std::min(step * unit_, search_.limit); }

  void probe(std::int64_t step) {
    Workload workload = search_.workload;
    set_axis(workload, search_.axis, value_of(step));
    Run run = search_.run(workload);
    ++found_.runs;
    if (run.status == Status::failed) throw RunError(run.error.value_or("a run failed"));
    const bool fitted =
        run.status == Status::ok && !(search_.is_strict && verdict_of(run) == Verdict::too_close);
    streak_ = fitted == (streak_ > 0) ? streak_ + (fitted ? 1 : -1) : (fitted ? 1 : -1);
    if (!fitted) {
      fails_ = step;
      if (run.out_of_memory)
        stranded_bytes_ = static_cast<double>(run.out_of_memory->cached_free_bytes.value_or(0));
      return;
    }
    const Memory& memory = run.memory;
    const auto spare =
        static_cast<double>(memory.headroom_bytes.value_or(0) - search_.margin_bytes);
    if (found_.run && spare < spare_bytes_) {
      bytes_per_step_ = (spare_bytes_ - spare) / static_cast<double>(step - fits_);
      found_.bytes_each = bytes_per_step_ / static_cast<double>(unit_);
    } else if (!found_.run) {
      const auto growing = run.training ? memory.activations_bytes.value_or(0)
                                        : memory.peak_bytes.value_or(0) -
                                              memory.at_peak.value_or(Split{})[Category::weights];
      bytes_per_step_ = std::max(1.0, static_cast<double>(growing)) / static_cast<double>(step);
    }
    is_level_ = found_.run && spare == spare_bytes_;
    spare_bytes_ = spare;
    fits_ = step;
    found_.run = std::move(run);
  }

  std::int64_t next_step() const {
    if (!found_.run) return first_;
    if (search_.may_level_off && is_level_ && fails_ > last_) return last_;
    const auto low = static_cast<double>(fits_);
    const auto high = static_cast<double>(fails_);
    double aim = low + (spare_bytes_ - stranded_bytes_) / bytes_per_step_;
    // The first slope counts fixed costs too, and a run that fails teaches nothing about it.
    if (found_.runs == 1 && aim < 2 * high) aim = low + 0.7 * (std::min(aim, high) - low);
    // A large batch has its peak elsewhere than a small one, and its runs take longest.
    if (found_.runs == 2 && fails_ > last_ && aim < std::min(high, huge_value) &&
        aim > std::max(3 * low, large_value))
      aim *= 0.6;
    if (fails_ <= last_ && found_.run->training) {
      // Its largest tensors are so large that fragmentation decides, and no slope predicts that.
      aim = (low + high) / 2;
    } else if (fails_ <= last_) {
      // Steps past the estimate, ever further, so that the answer gets caught between two runs.
      const double reach = std::max(0.5, 0.004 * low) * std::pow(3.0, std::abs(streak_) - 1);
      const double middle = (low + high) / 2;
      aim = streak_ > 0 ? std::min(std::max(aim, low) + reach, middle)
                        : std::max(std::min(aim, high) - reach, low + (high - low) / 8);
    }
    auto step = static_cast<std::int64_t>(std::clamp(aim, low + 1, high - 1));
    const std::int64_t solvable = std::int64_t{1} << (most_search_runs - found_.runs - 1);
    if (fails_ - fits_ <= 2 * solvable)
      step = std::clamp(step, fails_ - solvable, fits_ + solvable);
    return step;
  }

  const Search& search_;
  std::int64_t unit_;
  std::int64_t first_;
  std::int64_t last_;
  /// The largest step known to fit, and the smallest above it known not to.
  std::int64_t fits_;
  std::int64_t fails_;
  double spare_bytes_ = 0;
  double bytes_per_step_ = 1;
  /// What the allocator held and could not use, when a run last failed.
  double stranded_bytes_ = 0;
  /// Runs in a row that fitted, or minus those that did not.
  int streak_ = 0;
  /// Whether the last two runs that fitted took the same.
  bool is_level_ = false;
  Found found_;
};

}  // namespace

Found find_largest(const Search& search) { return Searcher(search).find(); }

}  // namespace memprof

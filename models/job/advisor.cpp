#include "models/job/advisor.hpp"

#include <algorithm>
#include <deque>

#include "base/text.hpp"
#include "models/architecture/shard.hpp"
#include "models/job/library_settings.hpp"
#include "models/job/search.hpp"
#include "models/job/spare_cores.hpp"
#include "models/job/weigh.hpp"

namespace memprof {
namespace {

constexpr std::int64_t trial_repeats = 3;
/// Tensor parallelism seldom reaches beyond one machine.
constexpr std::int64_t gpus_in_a_machine = 8;

bool sets_flag(const Change& change, const std::string& flag) { return change.flags[0] == flag; }

class Advisor {
 public:
  Advisor(Target& target, const Request& request, const ModelSpec& model, std::span<const Run> runs,
          const Run& baseline, const Worker::StepCallback& on_step)
      : target_(target),
        model_(model),
        baseline_(baseline),
        workload_(baseline.workload.value_or(Workload{})),
        on_step_(on_step),
        // A pass on the CPU can take minutes, so there a change's time is estimated.
        repeats_(
            baseline.device.kind == DeviceKind::cpu ? 0 : std::min(request.repeats, trial_repeats)),
        known_(runs.begin(), runs.end()),
        changes_(suited_to(model, baseline.device, changes_for(baseline, workload_))) {
    // The installed engine would refuse these.
    std::erase_if(changes_, [&](const Change& change) {
      return model.layers.empty() &&
             (change.harm == Harm::int8_cache || change.flags[1] == "repeat-kv");
    });
  }

  std::vector<Recommendation> advise() {
    std::vector<Recommendation> advice;
    if (baseline_.device.gpu) run_ahead(single_steps());
    for (const Change& change : single_steps()) {
      const Run& trial = run_with(change);
      const bool worse = baseline_.status == Status::ok && trial.status != Status::ok;
      if (trial.status != Status::failed && !worse)
        advice.push_back(weigh(change, baseline_, trial, model_, target_.predictor()));
    }
    rank(advice, baseline_);
    if (baseline_.status == Status::ok) return advice;

    std::vector<Recommendation> leading;
    const auto lead_with = [&](const std::optional<Change>& change) {
      if (!change) return;
      leading.push_back(weigh(*change, baseline_, run_with(*change), model_, target_.predictor()));
      leading.back().goal = Goal::fit;
      std::erase_if(advice,
                    [&](const Recommendation& other) { return other.flags == change->flags; });
    };
    lead_with(least_harmful_fit());
    // On the CPU, the search would fill this machine's memory again and again.
    if (baseline_.device.kind != DeviceKind::cpu) {
      lead_with(largest(Axis::batch, workload_.batch - 1));
      lead_with(largest(Axis::context, (workload_.context - 1) / context_step * context_step));
    }
    advice.insert(advice.begin(), leading.begin(), leading.end());
    return advice;
  }

 private:
  /// Each change alone, but for the two that leave the math kernel only together.
  std::vector<Change> single_steps() const {
    std::vector<Change> steps = changes_;
    std::vector<Change> pair;
    std::ranges::copy_if(changes_, std::back_inserter(pair), [](const Change& change) {
      return change.flags[1] == "repeat-kv" || change.flags[1] == "fp16";
    });
    if (pair.size() == 2) steps.push_back(combined(pair));
    return steps;
  }

  /// Side by side, where that pays.
  void run_ahead(std::vector<Change> changes) {
    std::erase_if(changes, [&](const Change& change) {
      return std::ranges::count(known_, changed(workload_, change), &Run::workload) > 0;
    });
    std::vector<Run> runs(changes.size());
    const Target::Context& context = target_.context();
    share_out(context.request, context.plan, changes.size(), [&](bool is_helper) {
      const auto own = is_helper ? std::make_shared<Target>(context, target_.device()) : nullptr;
      return [&, own](std::size_t i) {
        const std::string flags = joined(changes[i].flags, " ");
        on_step_(flags);
        runs[i] =
            make_run(own ? *own : target_, changed(workload_, changes[i]), {.repeats = repeats_},
                     [&](const std::string& step) { on_step_(flags + ", " + step); });
      };
    });
    known_.insert(known_.end(), runs.begin(), runs.end());
  }

  static Run make_run(Target& target, const Workload& workload, const Target::Trial& trial,
                      const Worker::StepCallback& on_step = {}) {
    try {
      return target.run(workload, on_step, trial);
    } catch (const InputError& refusal) {
      return {.workload = workload, .status = Status::failed, .error = refusal.what()};
    }
  }

  const Run& run_with(const Change& change) {
    const Workload workload = changed(workload_, change);
    const auto found = std::ranges::find(known_, workload, &Run::workload);
    if (found != known_.end()) return *found;
    on_step_(joined(change.flags, " "));
    return known_.emplace_back(make_run(target_, workload, {.repeats = repeats_}));
  }

  bool fits(const std::vector<Change>& changes) {
    const Change all = combined(changes);
    const Workload workload = changed(workload_, all);
    const auto found = std::ranges::find(known_, workload, &Run::workload);
    if (found != known_.end()) return found->status == Status::ok;
    on_step_(joined(all.flags, " "));
    return make_run(target_, workload, {.repeats = 0, .verdict_only = true}).status == Status::ok;
  }

  /// `needed` and as few of the harmless changes as make the run fit.
  std::optional<Change> fit_with(const std::vector<Change>& needed) {
    if (!needed.empty() && fits(needed)) return combined(needed);
    std::vector<Change> set = needed;
    for (const Change& change : changes_) {
      const auto same_flag = [&](const Change& other) { return sets_flag(other, change.flags[0]); };
      if (change.harm != Harm::none || std::ranges::any_of(needed, same_flag)) continue;
      const Run& alone = run_with(change);
      if (needed.empty() && alone.status == Status::ok) return change;
      // Reserving more, as a static cache does, can still be what ends fragmentation.
      const auto before = static_cast<double>(baseline_.memory.peak_allocated_bytes.value_or(0));
      const auto after = static_cast<double>(alone.memory.peak_allocated_bytes.value_or(0));
      if (alone.status != Status::failed && (before == 0 || after <= 1.01 * before))
        set.push_back(change);
    }
    if (set.size() == needed.size() || !fits(set)) return std::nullopt;
    for (std::size_t i = set.size(); i-- > needed.size();) {
      std::vector<Change> fewer = set;
      fewer.erase(fewer.begin() + static_cast<std::ptrdiff_t>(i));
      if (fits(fewer)) set = fewer;
    }
    return combined(set);
  }

  /// The lossy changes to try, from none to the most harmful.
  std::vector<std::vector<Change>> lossy_sets() const {
    using enum Harm;
    const std::vector<std::vector<Harm>> tiers = {{},
                                                  {fp16},
                                                  {int8_weights},
                                                  {int8_cache},
                                                  {fp16, int8_cache},
                                                  {int8_weights, int8_cache},
                                                  {int4_weights},
                                                  {int4_weights, int8_cache}};
    std::vector<std::vector<Change>> sets;
    for (const std::vector<Harm>& tier : tiers) {
      std::vector<Change> set;
      std::ranges::copy_if(changes_, std::back_inserter(set), [&](const Change& change) {
        return std::ranges::count(tier, change.harm) > 0;
      });
      if (set.size() == tier.size()) sets.push_back(std::move(set));
    }
    return sets;
  }

  std::optional<Change> least_harmful_fit() {
    const std::vector<std::vector<Change>> sets = lossy_sets();
    for (const std::vector<Change>& set : sets) {
      if (auto change = fit_with(set)) return change;
    }
    if (!baseline_.device.gpu || model_.layers.empty()) return std::nullopt;
    for (const std::vector<Change>& set : sets) {
      for (const std::int64_t degree : tp_degrees(model_, workload_.dtype)) {
        if (degree <= workload_.options.tp || degree > gpus_in_a_machine) continue;
        std::vector<Change> shared = set;
        shared.push_back(more_gpus(degree));
        if (auto change = fit_with(shared)) return change;
      }
    }
    return std::nullopt;
  }

  std::optional<Change> largest(Axis axis, std::int64_t limit) {
    const bool batch = axis == Axis::batch;
    if (limit <= (batch ? 0 : workload_.new_tokens)) return std::nullopt;
    const auto run = [&](const Workload& workload) {
      on_step_(batch ? "--batch " + std::to_string(workload.batch)
                     : "--context " + std::to_string(workload.context));
      return make_run(target_, workload, {.repeats = 0, .verdict_only = true});
    };
    const Found found =
        find_largest({.axis = axis, .workload = workload_, .limit = limit, .run = run});
    if (!found.run || !found.run->workload) return std::nullopt;
    known_.push_back(*found.run);
    return batch ? smaller_batch(found.run->workload->batch)
                 : shorter_context(found.run->workload->context);
  }

  Target& target_;
  const ModelSpec& model_;
  const Run& baseline_;
  Workload workload_;
  const Worker::StepCallback& on_step_;
  std::int64_t repeats_;
  /// A deque, so that references to its runs last.
  std::deque<Run> known_;
  std::vector<Change> changes_;
};

}  // namespace

std::vector<Recommendation> try_changes(Target& target, const Request& request,
                                        const ModelSpec& model, std::span<const Run> runs,
                                        const Worker::StepCallback& on_step) {
  const Run* baseline = choose_baseline(runs);
  if (baseline == nullptr) return {};
  return Advisor(target, request, model, runs, *baseline, on_step).advise();
}

}  // namespace memprof

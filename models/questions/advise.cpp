#include "models/questions/advise.hpp"

#include <algorithm>
#include <cmath>
#include <deque>

#include "analysis/advice.hpp"
#include "base/text.hpp"
#include "models/footprint/shard.hpp"
#include "models/questions/largest.hpp"
#include "models/questions/placement.hpp"
#include "models/runtimes/options.hpp"
#include "models/workers/spare_cores.hpp"
#include "profile/findings.hpp"
#include "profile/runs.hpp"

namespace memprof {
namespace {

/// Reserving a little more, as a static cache does, can still be what ends fragmentation.
constexpr double most_harmless_growth = 1.01;

Bytes need_of(const Outcome& outcome) {
  return outcome.needed_bytes ? outcome.needed_bytes : outcome.run.memory.peak_allocated_bytes;
}

std::optional<TimeRatio> ratio_of_phases(const Run& baseline, const Run& trial) {
  const auto time = [](const Run& run, const char* name) {
    const PhaseResult* phase = find_phase(run, name);
    return phase != nullptr ? phase->time.value_or(Timing{}) : Timing{};
  };
  const auto ratio = [&](const char* name) {
    const double before = time(baseline, name).median_ms;
    return before > 0 ? time(trial, name).median_ms / before : 0;
  };
  const TimeRatio found{time(baseline, decode_phase).source, ratio(prefill_phase),
                        ratio(decode_phase)};
  return found.prefill > 0 && found.decode > 0 ? std::optional(found) : std::nullopt;
}

Outcome try_out(Sizer& sizer, const Workload& workload, const Trial& trial) {
  try {
    return sizer.size(workload, trial);
  } catch (const InputError& refusal) {
    return {.run = {.workload = workload, .status = Status::failed, .error = refusal.what()}};
  }
}

class Advisor {
 public:
  Advisor(Sizer& sizer, std::span<const Run> runs, const Run& baseline,
          const Worker::StepCallback& on_step)
      : sizer_(sizer),
        model_(sizer.model()),
        by_rule_(sizer.runtime().follows_rules),
        baseline_(baseline),
        workload_(baseline.workload.value_or(Workload{})),
        on_step_(on_step),
        // Each change by rule is held against the rules, even where an installed engine made the
        // baseline.
        before_(by_rule_ ? try_out(sizer, workload_, {.purpose = Purpose::advice})
                         : Outcome{baseline}),
        changes_(model_.changes(baseline)) {
    for (const Run& run : by_rule_ ? std::span<const Run>() : runs) known_.push_back({run});
  }

  std::vector<Recommendation> advise() {
    std::vector<Recommendation> advice;
    const std::vector<Change> steps = single_steps();
    if (sizer_.gpu() != nullptr) run_ahead(steps);
    for (const Change& change : steps) {
      const Run& trial = run_with(change).run;
      if (trial.status == Status::ok ||
          (trial.status != Status::failed && baseline_.status != Status::ok))
        advice.push_back(weigh(change));
    }
    rank(advice, baseline_);
    // Four bits are the step after eight, although they save more.
    const auto place_of = [&](Harm harm) {
      const auto change = std::ranges::find(steps, harm, &Change::harm);
      return change == steps.end()
                 ? advice.end()
                 : std::ranges::find(advice, change->flags, &Recommendation::flags);
    };
    if (const auto eight = place_of(Harm::weights_8bit), four = place_of(Harm::weights_4bit);
        eight != advice.end() && four < eight)
      std::rotate(four, four + 1, eight + 1);
    if (is_enough(baseline_)) return advice;

    std::vector<Recommendation> leading;
    const auto lead_with = [&](const std::optional<Change>& change) {
      if (!change || change->flags.empty()) return;
      std::erase_if(advice,
                    [&](const Recommendation& other) { return other.flags == change->flags; });
      const auto sets_the_same = [&](const Recommendation& other) {
        return other.flags.size() == change->flags.size() && other.flags[0] == change->flags[0];
      };
      if (std::ranges::none_of(leading, sets_the_same))
        leading.emplace_back(weigh(*change)).goal = Goal::fit;
    };
    lead_with(least_harmful_fit());
    if (by_rule_) lead_with(fit_on_more_gpus({}));
    // On the CPU, the search would fill this machine's memory again and again.
    if (baseline_.device.kind != DeviceKind::cpu && !(model_.installed && changes_.empty())) {
      lead_with(largest(Axis::batch, workload_.batch - 1));
      lead_with(largest(Axis::context, (workload_.context - 1) / context_step * context_step));
      if (model_.all_layers) {
        if (const Placed placed = fastest_placement(sizer_, workload_, search_trial()); placed.fits)
          lead_with(placed.change);
      }
    }
    advice.insert(advice.begin(), leading.begin(), leading.end());
    return advice;
  }

 private:
  /// A rule's answer is at its limit, so it must be clear of the rule's error.
  bool is_enough(const Run& run) const {
    return by_rule_ ? verdict_of(run) == Verdict::fits : run.status == Status::ok;
  }

  Recommendation weigh(const Change& change) {
    const Outcome& after = run_with(change);
    const Run& trial = after.run;
    Recommendation advice{.action = change.action,
                          .flags = change.flags,
                          .baseline_run = baseline_.id,
                          .saves = {.allocated_bytes = minus(need_of(before_), need_of(after))},
                          .rerun = true,
                          .fits = trial.status == Status::ok,
                          .time = ratio_of_phases(baseline_, trial),
                          .lossy = change.harm != Harm::none,
                          .settings = change.settings,
                          .pool_users = after.users};
    // On a card with no limit, nothing makes the allocator reuse what it has reserved.
    if (baseline_.status == Status::ok && trial.status == Status::ok)
      advice.saves.reserved_bytes =
          minus(before_.run.memory.peak_reserved_bytes, trial.memory.peak_reserved_bytes);
    // A change has no command if it needs another checkpoint, or cuts the load that a check states.
    const bool cuts_load = !model_.request.arguments.empty() && !model_.request.contexts.empty() &&
                           changed(workload_, change).context < workload_.context;
    if (const auto &from = before_.deployment, &to = after.deployment;
        from && to && !cuts_load && from->model == to->model && from != to) {
      const FlagTable& flags = sizer_.runtime().flags();
      advice.command = model_.request.arguments.empty()
                           ? flags.write(*to)
                           : flags.rewrite(model_.request.arguments, *from, *to);
    }
    model_.price(advice, change, baseline_, trial);
    return advice;
  }

  std::vector<Change> single_steps() const {
    std::vector<Change> steps = changes_;
    std::vector<Change> partners;
    std::ranges::copy_if(changes_, std::back_inserter(partners), &Change::needs_partner);
    if (partners.size() > 1) steps.push_back(combined(partners));
    return steps;
  }

  const Outcome* known(const Change& change) const {
    const auto found = std::ranges::find(known_, changed(workload_, change),
                                         [](const Outcome& one) { return one.run.workload; });
    return found != known_.end() ? &*found : nullptr;
  }

  Outcome try_change(Sizer& sizer, const Change& change, Purpose purpose) const {
    const auto report = [&, flags = joined(change.flags, " ")](const std::string& step) {
      if (!by_rule_) on_step_(step.empty() ? flags : flags + ", " + step);
    };
    report("");
    return try_out(sizer, changed(workload_, change), {.purpose = purpose, .on_step = report});
  }

  /// Side by side, where that pays.
  void run_ahead(std::vector<Change> changes) {
    std::erase_if(changes, [&](const Change& change) { return known(change) != nullptr; });
    std::vector<Outcome> outcomes(changes.size());
    share_out(may_use_spare_cores(model_), changes.size(), [&](bool is_helper) {
      return [&, own = is_helper ? sizer_.twin() : nullptr](std::size_t i) {
        outcomes[i] = try_change(own ? *own : sizer_, changes[i], Purpose::advice);
      };
    });
    known_.insert(known_.end(), outcomes.begin(), outcomes.end());
  }

  const Outcome& run_with(const Change& change) {
    const Outcome* found = known(change);
    return found != nullptr ? *found
                            : known_.emplace_back(try_change(sizer_, change, Purpose::advice));
  }

  bool fits(const std::vector<Change>& changes) {
    const Change all = combined(changes);
    const Outcome* found = known(all);
    return is_enough(found != nullptr ? found->run : try_change(sizer_, all, Purpose::search).run);
  }

  /// `needed` and as few of the harmless changes as make the run fit.
  std::optional<Change> fit_with(const std::vector<Change>& needed) {
    if (!needed.empty() && fits(needed)) return combined(needed);
    std::vector<Change> set = needed;
    for (const Change& change : changes_) {
      const auto same_flag = [&](const Change& other) { return other.flags[0] == change.flags[0]; };
      if (change.harm != Harm::none || std::ranges::any_of(needed, same_flag)) continue;
      const Outcome& alone = run_with(change);
      if (needed.empty() && is_enough(alone.run)) return change;
      const double before = real(need_of(before_).value_or(0));
      if (alone.run.status != Status::failed &&
          (before == 0 || real(need_of(alone).value_or(0)) <= most_harmless_growth * before ||
           by_rule_))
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
                                                  {weights_8bit},
                                                  {cache_8bit},
                                                  {fp16, cache_8bit},
                                                  {weights_8bit, cache_8bit},
                                                  {weights_4bit},
                                                  {weights_4bit, cache_8bit}};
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
    for (const std::vector<Change>& set : sets) {
      if (auto change = fit_on_more_gpus(set)) return change;
    }
    return std::nullopt;
  }

  std::optional<Change> fit_on_more_gpus(std::vector<Change> set) {
    const bool may_share =
        is_taken({"--tp"}, sizer_.runtime().takes) && (by_rule_ || !model_.installed);
    if (sizer_.gpu() == nullptr || model_.spec() == nullptr || !may_share) return std::nullopt;
    set.emplace_back();
    for (const std::int64_t degree : tp_degrees(*model_.spec(), workload_.dtype)) {
      if (degree <= workload_.options.tp || degree > gpus_in_a_machine) continue;
      set.back() = model_.resized(Axis::gpus, degree);
      if (auto change = fit_with(set)) return change;
    }
    return std::nullopt;
  }

  Trial search_trial() const {
    Trial trial{.purpose = Purpose::search, .on_step = on_step_};
    if (by_rule_)
      trial.capacity_bytes =
          std::llround((1 - usual_margin(sizer_.runtime())) * real(sizer_.gpu()->capacity_bytes));
    return trial;
  }

  std::optional<Change> largest(Axis axis, std::int64_t limit) {
    if (limit <= (axis == Axis::context ? workload_.new_tokens : 0)) return std::nullopt;
    Search search = sizer_.search(axis, workload_, limit, search_trial());
    search.is_strict = by_rule_;
    const Found found = find_largest(search);
    if (!found.run || !found.run->workload) return std::nullopt;
    if (!by_rule_) known_.push_back({*found.run});
    const Workload& answer = *found.run->workload;
    return model_.resized(axis, axis == Axis::batch ? answer.batch : answer.context);
  }

  Sizer& sizer_;
  const LoadedModel& model_;
  bool by_rule_;
  const Run& baseline_;
  Workload workload_;
  const Worker::StepCallback& on_step_;
  Outcome before_;
  /// A deque, so that references to its outcomes last.
  std::deque<Outcome> known_;
  std::vector<Change> changes_;
};

}  // namespace

std::vector<Recommendation> advise(Sizer& sizer, std::span<const Run> runs,
                                   const Worker::StepCallback& on_step) {
  const Run* baseline = choose_baseline(runs);
  return baseline != nullptr ? Advisor(sizer, runs, *baseline, on_step).advise()
                             : std::vector<Recommendation>();
}

}  // namespace memprof

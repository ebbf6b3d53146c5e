#include "models/questions/rent/candidate.hpp"

#include <fmt/format.h>

#include <cmath>

#include "base/units.hpp"
#include "models/questions/rent/machines.hpp"
#include "profile/runs.hpp"

namespace memprof {
namespace {

/// What is tried for --max-num-seqs, where a server does not surely start with its default.
constexpr std::array fewer_sequences = {256, 64, 16, 4};
/// So many times their usual error is allowed for rules that no real start has checked.
constexpr double errors_of_unchecked_rules = 4;
/// Allowed for such a layout's times, beyond the usual error.
constexpr double unmeasured_layout_spread = 1.15;
/// In public benchmarks of large models, a first token on an idle server comes about so much later
/// than its steps explain.
constexpr double slow_front_end_ms = 150;
/// Assumed for an API server, which is one Python process for each replica.
constexpr double slow_front_end_requests_per_s = 200;
constexpr std::int64_t most_retries = 8;
/// Of the load, for the chart.
constexpr std::array charted_shares = {0.1, 0.25, 0.5, 0.75, 1.0, 1.25, 1.5, 2.0, 3.0};

bool surely_starts(const Outcome& outcome) {
  return outcome.run.status == Status::ok && verdict_of(outcome.run) != Verdict::too_close &&
         !outcome.pool.value_or(Pool{}).is_close;
}

}  // namespace

Candidate::Candidate(const RentalRequest& asked, const Demand& demand, const LoadedModel& model,
                     const Gpu& gpu, Workload workload)
    : asked_(asked),
      demand_(demand),
      model_(model),
      gpu_(gpu),
      rental_{
          .gpu = gpu.key, .workload = std::move(workload), .capacity_bytes = gpu.capacity_bytes} {}

std::optional<Quote> Candidate::price(std::int64_t replicas) const {
  return quote(asked_.prices, gpu_.key, rental_.gpus(), replicas);
}

Outcome Candidate::size() const {
  const Target target = model_.start(gpu_, {});
  Outcome usual = target.size(workload(), {.purpose = Purpose::answer});
  if (surely_starts(usual) || workload().options.max_num_seqs) return usual;
  Workload fewer = workload();
  for (const int sequences : fewer_sequences) {
    if (sequences >= usual.pool.value_or(Pool{}).serving.workload.options.max_num_seqs) continue;
    fewer.options.max_num_seqs = sequences;
    Outcome outcome = target.size(fewer, {.purpose = Purpose::answer});
    if (surely_starts(outcome)) return outcome;
    if (usual.run.status != Status::ok && outcome.run.status == Status::ok) usual = outcome;
  }
  return usual;
}

void Candidate::start() {
  if (std::exchange(has_started_, true)) return;
  const Outcome outcome = size();
  Pool pool = outcome.pool.value_or(Pool{});
  const Deployment deployment = outcome.deployment.value_or(Deployment{});
  const CardCurves curves = curves_of(gpu_, rental_.gpus());
  const Finding* caveat = find_finding(outcome.run, "unchecked_rules");
  has_nodes_ = deployment.options.settings.contains("nnodes");
  rental_.weights_bytes = outcome.run.memory.weights_bytes.value_or(0);
  rental_.kv_pool_bytes = pool.bytes;
  rental_.command = command_for(model_.request, deployment);
  rental_.borrows_curves = !curves.sibling.empty();
  rental_.link = rental_.gpus() > 1 ? curves.link : "";
  rental_.caveat = caveat != nullptr ? caveat->text : "";
  spread_ = rental_.borrows_curves ? sibling_spread : 1;
  if (workload().options.pp > 1 || rental_.gpus() > gpus_in_a_machine) {
    spread_ *= unmeasured_layout_spread;
    rental_.caveat +=
        std::string(caveat != nullptr ? " " : "") +
        "No measurement has checked the times of a pipeline, or of a server on several machines.";
  }
  if (outcome.run.status != Status::ok) {
    rental_.failure = outcome.run.error.value_or("");
    return;
  }
  if (!surely_starts(outcome)) rental_.risk = "it does not start";
  traffic::Policy& policy = pool.serving.policy;
  if ((policy.guesses > 0) != asked_.acceptance.has_value()) {
    throw InputError(
        policy.guesses > 0
            ? "the command speculates, so give --acceptance-rate, the share of its guesses that is "
              "accepted"
            : "--acceptance-rate is for an engine's command, after --, that speculates");
  }
  policy.acceptance = asked_.acceptance.value_or(0);
  engines_ = pool.serving.shares_experts ? 1 : workload().options.dp;

  const Host& host = typical_host();
  const PricedServer server(pool.serving, gpu_);
  const double error_bytes =
      real(pool.error_bytes) * (caveat != nullptr ? errors_of_unchecked_rules : 1);
  capacities_.emplace_back(server.simulated(host), demand_, model_.sequences_flag);
  capacities_.emplace_back(
      server.simulated(host, {.slowness = host.served_high * spread_,
                              .pool_share = 1 - error_bytes / real(pool.bytes),
                              .delay_ms = slow_front_end_ms,
                              .most_requests_per_s = slow_front_end_requests_per_s}),
      demand_, model_.sequences_flag);
  rental_.room_each = engines_ * capacities_[0].room();
}

double Candidate::at_most(Outlook outlook) const {
  if (capacities_.empty() || (outlook == Outlook::cautious && !rental_.risk.empty())) return 0;
  return real(engines_) * capacities_[static_cast<std::size_t>(outlook)].at_most();
}

std::optional<std::int64_t> Candidate::replicas_for(double amount, Outlook outlook) {
  if (at_most(outlook) == 0) return std::nullopt;
  const auto engines = capacities_[static_cast<std::size_t>(outlook)].engines_for(amount);
  if (!engines) return std::nullopt;
  // Less load can be slower by chance. What is printed must meet the targets all the same.
  for (std::int64_t replicas = divide_up(*engines, engines_), tries = 0; tries < most_retries;
       ++tries) {
    const double each = share_of(amount, replicas);
    if (outlook == Outlook::likely ||
        capacities_[0].failure(each, capacities_[0].latencies(each, true)).empty())
      return replicas;
    replicas += divide_up(replicas, most_retries);
  }
  return std::nullopt;
}

std::pair<double, std::int64_t> Candidate::nearness() const {
  if (!capacities_.empty()) return {1 / capacities_[0].idle_need(), 0};
  return {0, rental_.command.empty() ? INT64_MIN : rental_.kv_pool_bytes};
}

double Candidate::share_of(double amount, std::int64_t replicas) const {
  return demand_.load.with_amount(amount / real(replicas * engines_)).amount();
}

Rental Candidate::rental(double amount, std::int64_t replicas) const {
  Rental rental = rental_;
  rental.replicas = replicas;
  rental.cost = price(replicas);
  rental.machines = machines_of(rental, has_nodes_);
  if (demand_.load.users > 0) rental.users_each = divide_up(std::llround(amount), replicas);
  if (capacities_.empty()) return rental;
  const double each = share_of(amount, replicas);
  const auto cautious = capacities_[1].latencies(each);
  rental.latencies = capacities_[0].latencies(each);
  rental.failure = capacities_[0].failure(each, rental.latencies);
  if (rental.risk.empty()) rental.risk = capacities_[1].failure(each, cautious);
  if (!rental.latencies) return rental;
  rental.cautious = cautious.value_or(*rental.latencies);
  rental.token_low_ms = rental.latencies->token_ms * typical_host().served_low / spread_;
  rental.tokens_per_s = rental.latencies->requests_per_s * amount / each * demand_.reply_tokens;
  return rental;
}

Headroom Candidate::headroom(double amount, std::int64_t replicas) {
  Capacity& cautious = capacities_.at(1);
  const auto [served, missed] = cautious.limits();
  Headroom headroom{.amount = served * real(replicas * engines_),
                    .limit = cautious.limit_at(missed)};
  for (const double share : charted_shares) {
    const double each = share_of(share * amount, replicas);
    const double all = demand_.load.with_amount(share * amount).amount();
    if (!headroom.by_load.empty() && headroom.by_load.back().first == all) continue;
    const auto found = capacities_[0].latencies(each);
    if (!found || found->is_overloaded) break;
    headroom.by_load.emplace_back(all, *found);
    if (!found->meet(demand_.targets)) break;
  }
  return headroom;
}

}  // namespace memprof

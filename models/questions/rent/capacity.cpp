#include "models/questions/rent/capacity.hpp"

#include <fmt/format.h>

#include <cmath>
#include <numeric>

#include "base/bisect.hpp"
#include "base/units.hpp"
#include "profile/runs.hpp"

namespace memprof {
namespace {

using traffic::Latencies;
using traffic::Obstacle;

/// The grid starts at one user, or at this rate.
constexpr double first_requests_per_s = 1e-4;
constexpr double points_an_octave = 64;
constexpr std::int64_t grid_points = 26 * 64;
/// The arithmetic goes by means, and a percentile of uneven requests can be somewhat better.
constexpr double arithmetic_slack = 1.15;
constexpr double ms_a_second = 1e3;

/// Of a mean prompt, in whole blocks.
double cached_tokens(const traffic::Policy& policy, const traffic::Load& load) {
  if (!policy.caches_prefixes || load.shared_prefix == 0) return 0;
  const std::int64_t whole = load.shared_prefix / policy.block_tokens * policy.block_tokens;
  const auto sharers =
      std::ranges::count_if(load.sample, [&](auto one) { return one.prompt > whole; });
  return real(whole * sharers) / real(std::ssize(load.sample));
}

std::int64_t requests_held(const traffic::Server& server, double shared_tokens, double own_tokens) {
  const traffic::Policy& policy = server.policy;
  const std::int64_t free = policy.blocks - std::llround(shared_tokens) / policy.block_tokens;
  return server.lanes *
         std::max<std::int64_t>(0, free / policy.blocks_of_sequence(std::llround(own_tokens)));
}

}  // namespace

Capacity::Capacity(traffic::Server server, const Demand& demand, std::string sequences_flag)
    : server_(std::move(server)),
      demand_(demand),
      sequences_flag_(std::move(sequences_flag)),
      own_prompt_tokens_(demand.prompt_tokens - cached_tokens(server_.policy, demand.load)),
      steps_(std::max(1.0, demand.reply_tokens / server_.policy.tokens_a_step())),
      room_(requests_held(server_, demand.prompt_tokens - own_prompt_tokens_,
                          own_prompt_tokens_ + demand.reply_tokens)),
      limit_(arithmetic_limit()),
      missed_(grid_points) {}

double Capacity::amount_at(std::int64_t index) const {
  if (index < 0) return 0;
  const double scale = std::exp2(real(index) / points_an_octave);
  return demand_.load.users > 0 ? std::floor(scale) : scale * first_requests_per_s;
}

bool Capacity::overflows(double amount) const {
  return demand_.load.users > 0 && demand_.load.think_ms == 0 &&
         amount > real(std::min(room_, server_.lanes * server_.policy.sequences));
}

double Capacity::step_ms(double decodes, double prompt_tokens) const {
  const double keys = demand_.prompt_tokens + demand_.reply_tokens / 2;
  const traffic::Batch batch{
      .decodes = std::llround(decodes),
      .decode_keys = std::llround(decodes * keys),
      .prompts = std::llround(std::ceil(prompt_tokens / own_prompt_tokens_)),
      .prompt_tokens = std::llround(prompt_tokens),
      .prompt_keys = prompt_tokens * (demand_.prompt_tokens - own_prompt_tokens_ / 2)};
  return server_.step_ms(std::vector(server_.lanes, batch));
}

// The prompts are best spread over all steps, or else gathered in full ones.
double Capacity::mean_step_ms(double decodes, double senders) const {
  const double tokens = senders * own_prompt_tokens_ / steps_;
  const double full = real(server_.policy.step_tokens);
  const double plain_ms = step_ms(decodes, 0);
  const double gathered_ms =
      plain_ms +
      tokens / full *
          (server_.policy.mixes_prompts ? step_ms(decodes, full) - plain_ms : step_ms(0, full));
  return server_.policy.mixes_prompts ? std::min(gathered_ms, step_ms(decodes, tokens))
                                      : gathered_ms;
}

Latencies Capacity::idle() const {
  const double tokens =
      std::max(1.0, demand_.long_prompt_tokens - real(demand_.load.shared_prefix));
  // A pipeline or a replica of attention is busy with this one alone.
  std::vector<traffic::Batch> batches(server_.lanes);
  batches[0] = {
      .prompts = 1, .prompt_tokens = std::llround(tokens), .prompt_keys = tokens * tokens / 2};
  const double token_ms =
      demand_.reply_tokens > 1 ? step_ms(1, 0) / server_.policy.tokens_a_step() : 0;
  return {.first_token_ms = server_.step_ms(batches), .token_ms = token_ms};
}

double Capacity::idle_need() const {
  const Latencies alone = idle();
  return std::max(alone.first_token_ms / demand_.targets.first_token_ms,
                  alone.token_ms / demand_.targets.token_ms.value_or(INFINITY));
}

double Capacity::arithmetic_limit() const {
  const traffic::Policy& policy = server_.policy;
  if (policy.blocks < policy.blocks_of_sequence(demand_.context) || idle_need() > arithmetic_slack)
    return 0;
  const std::int64_t held = requests_held(server_, 0, own_prompt_tokens_) / server_.lanes;
  const double allowed_ms =
      demand_.reply_tokens > 1
          ? arithmetic_slack * policy.tokens_a_step() * demand_.targets.token_ms.value_or(INFINITY)
          : INFINITY;
  const double each = real(std::max<std::int64_t>(
      1, last_fitting(1, std::min(held, policy.sequences), [&](std::int64_t decodes) {
        return mean_step_ms(real(decodes), real(decodes - 1)) <= allowed_ms;
      })));
  const double running = each * real(server_.lanes);
  const double requests_a_ms = running / (steps_ * mean_step_ms(each, each));
  if (demand_.load.users == 0) return arithmetic_slack * ms_a_second * requests_a_ms;
  const double users =
      arithmetic_slack *
      (running + requests_a_ms * (demand_.load.think_ms + demand_.targets.first_token_ms));
  return std::floor(overflows(users) ? real(std::min(room_, server_.lanes * policy.sequences))
                                     : users);
}

double Capacity::at_most() const { return std::min(limit_, amount_at(missed_ - 1)); }

std::optional<Latencies> Capacity::latencies(double amount, bool gives_up) const {
  const traffic::Policy& policy = server_.policy;
  if (policy.blocks < policy.blocks_of_sequence(demand_.context)) return std::nullopt;
  const double each =
      std::clamp(std::min(amount, real(room_)) / real(server_.lanes), 1.0, real(policy.sequences));
  return latencies_of(server_, demand_.load.with_amount(amount), demand_.targets,
                      steps_ * mean_step_ms(each, each), gives_up);
}

void Capacity::narrow() {
  const std::int64_t middle = std::midpoint(served_, missed_);
  const double amount = amount_at(middle);
  const bool serves =
      amount == amount_at(served_) ||
      (amount <= limit_ && amount < amount_at(missed_) &&
       latencies(amount, true).value_or(Latencies{.is_overloaded = true}).meet(demand_.targets));
  (serves ? served_ : missed_) = middle;
}

std::optional<std::int64_t> Capacity::engines_for(double amount) {
  while (at_most() > 0 && missed_ - served_ > 1 &&
         (served_ < 0 || std::ceil(amount / amount_at(served_)) > std::ceil(amount / at_most())))
    narrow();
  if (served_ < 0) return std::nullopt;
  return std::llround(std::ceil(amount / amount_at(served_)));
}

std::pair<double, double> Capacity::limits() {
  while (missed_ - served_ > 1) narrow();
  return {amount_at(served_), amount_at(missed_)};
}

std::string Capacity::limit_at(double amount) const {
  const Latencies found = latencies(amount).value_or(Latencies{});
  if (overflows(amount)) return amount > real(room_) ? "the KV cache" : sequences_flag_;
  if (found.token_ms > demand_.targets.token_ms.value_or(INFINITY)) return "the time a token";
  if (found.swamps_front_end) return "the API server";
  return found.obstacle == Obstacle::pool        ? "the KV cache"
         : found.obstacle == Obstacle::sequences ? sequences_flag_
                                                 : "the time to the first token";
}

std::string Capacity::failure(double amount, const std::optional<Latencies>& found) const {
  if (!found) return "its KV cache does not hold one request";
  const traffic::Targets& targets = demand_.targets;
  if (const Latencies alone = idle(); !alone.meet(targets) && !found->meet(targets)) {
    const bool is_late = alone.first_token_ms > targets.first_token_ms;
    return fmt::format("{} token takes {} ms even on an idle server", is_late ? "the first" : "a",
                       format_figure(is_late ? alone.first_token_ms : alone.token_ms));
  }
  if (overflows(amount)) {
    return amount > real(room_)
               ? fmt::format("a server holds {} of its {} users, who never pause", room_, amount)
               : fmt::format("{} lets a server run {} of its {} users", sequences_flag_,
                             server_.lanes * server_.policy.sequences, amount);
  }
  if (found->meet(targets)) return "";
  if (found->swamps_front_end) return "its API server cannot take so many requests";
  if (found->token_ms > targets.token_ms.value_or(INFINITY))
    return fmt::format("a token takes {} ms{}", format_figure(found->token_ms),
                       demand_.load.users > 0
                           ? " with " + counted(std::llround(amount), "user") + " on a server"
                           : "");
  const std::string cause =
      found->obstacle == Obstacle::pool        ? ", as requests wait for room in the KV cache"
      : found->obstacle == Obstacle::sequences ? ", as requests wait for " + sequences_flag_
      : found->obstacle == Obstacle::step      ? ", as prompts wait for one another"
                                               : "";
  if (found->is_overloaded) return std::string("its queue grows without end") + cause;
  return fmt::format("the first token takes {} ms{}", format_figure(found->first_token_ms), cause);
}

}  // namespace memprof

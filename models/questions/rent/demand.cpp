#include "models/questions/rent/demand.hpp"

#include <fmt/format.h>

#include "base/units.hpp"
#include "profile/runs.hpp"

namespace memprof {
namespace {

using traffic::Lengths;

constexpr std::int64_t most_users = 10'000'000;
constexpr double least_requests_per_s = 1e-4;
constexpr double most_requests_per_s = 1e5;
/// A reply is by default this much shorter than the context.
constexpr std::int64_t contexts_to_a_reply = 8;
/// No server is started for less, unless that is asked for.
constexpr std::int64_t least_context = 64;
constexpr double usual_percentile = 90;
constexpr double least_percentile = 50;
constexpr double most_percentile = 99;
/// The first token's default target is the longer of these.
constexpr double usual_first_token_ms = 10'000;
constexpr double usual_ms_a_prompt_token = 1000.0 / 4096;

void set_amount(traffic::Load& load, const TrafficRequest& asked, std::vector<std::string>& notes) {
  if (asked.users && asked.requests_per_s)
    throw InputError("give --users or --requests-per-second, and not both");
  if (asked.think_ms && !asked.users) throw InputError("--think-time is for --users");
  if (asked.users) {
    check_range("--users", *asked.users, 1, most_users);
    load.users = *asked.users;
    load.think_ms = asked.think_ms.value_or(0);
    return;
  }
  if (!asked.requests_per_s && !asked.trace)
    throw InputError("--users, --requests-per-second or --trace is required");
  if (!asked.requests_per_s) {
    if (!asked.trace->requests_per_s) {
      throw InputError(
          fmt::format("the trace gives no rate, since {}; add --requests-per-second or --users",
                      asked.trace->no_rate));
    }
    notes.emplace_back("The rate is that of the trace's busiest stretch.");
  }
  load.requests_per_s =
      asked.requests_per_s ? *asked.requests_per_s : asked.trace->requests_per_s.value_or(0);
  if (load.requests_per_s < least_requests_per_s || load.requests_per_s > most_requests_per_s) {
    throw InputError(
        fmt::format("the rate is {:g} requests a second, and must be from {:g} to {:g}",
                    load.requests_per_s, least_requests_per_s, most_requests_per_s));
  }
}

/// Each sets the sample, and returns the longest request.
std::int64_t sample_trace(traffic::Load& load, const traffic::Trace& trace, std::int64_t longest,
                          std::vector<std::string>& notes) {
  std::vector<Lengths> requests = trace.requests;
  const auto too_long =
      std::erase_if(requests, [&](Lengths one) { return one.tokens() > longest; });
  if (requests.empty())
    throw InputError(fmt::format("every request of the trace is past the context of {}", longest));
  if (too_long > 0) {
    notes.push_back(
        fmt::format("WARNING: {} of the trace's {} requests are past the context of {}. A server "
                    "would refuse them, so they are left out.",
                    too_long, trace.requests.size(), longest));
  }
  if (trace.skipped > 0)
    notes.push_back(fmt::format("The trace's lengths leave out {} with no prompt or no reply.",
                                counted(trace.skipped, "row")));
  const std::int64_t most = std::ranges::max(requests, {}, &Lengths::tokens).tokens();
  load.sample = traffic::sample_of(std::move(requests));
  // The sample pairs a prompt with the reply of a like one.
  for (Lengths& one : load.sample) one.reply = std::min(one.reply, most - one.prompt);
  return most;
}

std::int64_t sample_ranges(traffic::Load& load, const TrafficRequest& asked, std::int64_t longest) {
  const std::int64_t usual = std::max<std::int64_t>(
      1, asked.prompt_tokens ? std::min(asked.prompt_tokens->most / (contexts_to_a_reply - 1),
                                        longest - asked.prompt_tokens->most)
                             : longest / contexts_to_a_reply);
  const TokenRange reply = asked.new_tokens.value_or(TokenRange{usual, usual});
  if (!asked.prompt_tokens && reply.most >= longest)
    throw InputError(
        fmt::format("--new-tokens {} leaves no prompt in a context of {}", reply.most, longest));
  const TokenRange prompt =
      asked.prompt_tokens.value_or(TokenRange{longest - reply.most, longest - reply.most});
  if (prompt.most + reply.most > longest) {
    throw InputError(
        fmt::format("a prompt of {} tokens and a reply of {} are past the context of {}",
                    prompt.most, reply.most, longest));
  }
  load.sample = traffic::sample_between({prompt.least, reply.least}, {prompt.most, reply.most});
  return prompt.most + reply.most;
}

}  // namespace

Demand demand_of(const TrafficRequest& asked, std::int64_t longest, bool is_fixed,
                 std::vector<std::string>& notes) {
  if (asked.trace && (asked.prompt_tokens || asked.new_tokens))
    throw InputError("--trace gives the lengths, so leave out --prompt-tokens and --new-tokens");
  Demand demand{.load = {.shared_prefix = asked.shared_prefix}};
  traffic::Load& load = demand.load;
  set_amount(load, asked, notes);
  const std::int64_t most = asked.trace ? sample_trace(load, *asked.trace, longest, notes)
                                        : sample_ranges(load, asked, longest);
  demand.context = is_fixed ? longest : std::min(longest, std::max(most, least_context));
  demand.prompt_tokens = load.mean(&Lengths::prompt);
  demand.reply_tokens = load.mean(&Lengths::reply);

  const double percentile = asked.percentile.value_or(usual_percentile);
  if (percentile < least_percentile || percentile > most_percentile)
    throw InputError(
        fmt::format("--percentile must be from {} to {}", least_percentile, most_percentile));
  std::vector<Lengths> sorted = load.sample;
  std::ranges::sort(sorted, {}, &Lengths::prompt);
  if (asked.shared_prefix >= sorted.back().prompt) {
    throw InputError(
        fmt::format("--shared-prefix {} is a part of each prompt, and the longest has {} tokens",
                    asked.shared_prefix, sorted.back().prompt));
  }
  demand.long_prompt_tokens = real(
      sorted[static_cast<std::size_t>(percentile / 100 * real(std::ssize(sorted) - 1))].prompt);
  demand.targets = {
      .percentile = percentile,
      .first_token_ms = asked.first_token_ms.value_or(
          std::max(usual_first_token_ms, usual_ms_a_prompt_token * real(sorted.back().prompt))),
      .token_ms = asked.token_ms};
  return demand;
}

}  // namespace memprof

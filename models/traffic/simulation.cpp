#include "models/traffic/simulation.hpp"

#include <cmath>

namespace memprof::traffic {

Simulation::Simulation(const Server& server, std::int64_t shared_prefix)
    : server_(server),
      lanes_(server.lanes, Scheduler(server.policy, shared_prefix)),
      running_(server.lanes),
      next_(server.lanes) {}

void Simulation::send(double at_ms, Lengths lengths) {
  sent_.emplace(
      at_ms + server_.request_ms + server_.prompt_token_ms * static_cast<double>(lengths.prompt),
      &sequences_.emplace_back(Sequence{.asked = lengths, .sent_ms = at_ms}));
}

double Simulation::next_arrival_ms() const {
  return sent_.empty() ? INFINITY : sent_.begin()->first;
}

// As vLLM's DPLBAsyncMPClient.
void Simulation::deal_arrivals() {
  constexpr std::int64_t weight_of_waiting = 4;
  for (; next_arrival_ms() <= now_ms_; sent_.erase(sent_.begin()), ++present_) {
    std::ranges::min_element(lanes_, {}, [](const Scheduler& lane) {
      return weight_of_waiting * lane.waiting() + lane.running();
    })->add(*sent_.begin()->second);
  }
}

void Simulation::end_step() {
  now_ms_ = end_ms_;
  ended_.clear();
  for (std::size_t i = 0; i < lanes_.size(); ++i) {
    for (Sequence* sequence : running_[i].starting) sequence->first_token_ms = now_ms_;
    for (Sequence* sequence : running_[i].ending) {
      sequence->last_token_ms = now_ms_;
      ended_.push_back(sequence);
    }
    lanes_[i].finish(running_[i]);
  }
  present_ -= std::ssize(ended_);
}

std::span<const Sequence* const> Simulation::advance() {
  if (present_ == 0 && !sent_.empty()) now_ms_ = end_ms_ = std::max(now_ms_, next_arrival_ms());
  if (!server_.policy.overlaps) end_step();
  deal_arrivals();
  for (std::size_t i = 0; i < lanes_.size(); ++i) lanes_[i].schedule(next_[i]);
  if (server_.policy.overlaps) end_step();
  running_.swap(next_);
  steps_ = std::ranges::all_of(running_, [](const Batch& batch) { return batch.empty(); }) ? 0 : 1;
  if (steps_ == 0) return ended_;
  const double step_ms = server_.step_ms(running_);
  end_ms_ += step_ms;
  if (ended_.empty() && std::ranges::all_of(running_, [](const Batch& batch) {
        return batch.prompts + batch.preemptions == 0 && batch.ending.empty();
      }))
    skip_quiet_steps(step_ms);
  return ended_;
}

// Until a request comes or ends, or blocks run out, each step is like the last.
void Simulation::skip_quiet_steps(double step_ms) {
  double steps =
      std::ceil((next_arrival_ms() - now_ms_) / step_ms) - (server_.policy.overlaps ? 0 : 1);
  for (const Scheduler& lane : lanes_) {
    if (steps >= 1) steps = std::min(steps, static_cast<double>(lane.repeatable_steps()));
  }
  if (steps < 1) return;
  const auto repeats = static_cast<std::int64_t>(steps);
  for (std::size_t i = 0; i < lanes_.size(); ++i) {
    lanes_[i].repeat(repeats);
    running_[i].decode_keys += std::llround(static_cast<double>(running_[i].decodes) * steps *
                                            server_.policy.tokens_a_step() / 2);
  }
  const double mean_ms = server_.step_ms(running_);
  steps_ += repeats;
  end_ms_ += steps * mean_ms;
  now_ms_ = end_ms_ - mean_ms;
}

}  // namespace memprof::traffic

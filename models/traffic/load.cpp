#include "models/traffic/load.hpp"

#include <array>
#include <cmath>

#include "models/traffic/deck.hpp"

namespace memprof::traffic {
namespace {

/// A server has settled, and then has been timed, once it has ended so many times the most requests
/// that it held at once.
constexpr std::int64_t rounds_to_settle = 2;
constexpr std::int64_t rounds_to_time = 4;
/// Requests are sorted into so many classes by their prompts, each with its own replies.
constexpr std::int64_t prompt_classes = 32;
/// Replies that are all alike are varied by up to one in so many of their tokens.
constexpr std::int64_t most_shifted_part = 4;
constexpr double ms_a_second = 1e3;

double as_real(std::int64_t count) { return static_cast<double>(count); }

/// The middle of the `index`th of `parts` equal parts of `count` things.
std::int64_t middle_of(std::int64_t index, std::int64_t parts, std::int64_t count) {
  return (2 * index + 1) * count / (2 * parts);
}

/// The times of requests, against a target.
class Tally {
 public:
  Tally(double percentile, double target_ms) : share_(percentile / 100), target_ms_(target_ms) {}

  void add(double ms) {
    times_.push_back(ms);
    misses_ += ms > target_ms_ ? 1 : 0;
  }
  std::int64_t count() const { return std::ssize(times_); }
  bool is_lost(std::int64_t planned) const { return misses_ > planned - rank(planned); }

  double at_percentile() {
    if (times_.empty()) return 0;
    const auto nth = times_.begin() + rank(count()) - 1;
    std::ranges::nth_element(times_, nth);
    return *nth;
  }

 private:
  std::int64_t rank(std::int64_t count) const {
    return std::llround(std::ceil(share_ * as_real(count)));
  }

  double share_;
  double target_ms_;
  std::vector<double> times_;
  std::int64_t misses_ = 0;
};

/// In a random order. Users whose replies are all alike fall into step, as people do not; so each
/// such request moves some tokens between its prompt and its reply.
std::vector<Lengths> dealt(const Load& load) {
  const auto [least, most] = std::ranges::minmax(load.sample, {}, &Lengths::reply);
  Deck order(std::ssize(load.sample), 1);
  Deck shifts(sample_size, 7);
  std::vector<Lengths> all(load.sample.size());
  for (Lengths& one : all) {
    one = load.sample[order.deal()];
    if (least.reply < most.reply || load.users == 0) continue;
    const std::int64_t reach =
        std::min(one.reply, std::max<std::int64_t>(0, one.prompt - load.shared_prefix)) /
        most_shifted_part;
    const std::int64_t shift = middle_of(shifts.deal(), sample_size, 2 * reach + 1) - reach;
    one = {one.prompt - shift, one.reply + shift};
  }
  return all;
}

/// Who sends the requests.
class Clients {
 public:
  Clients(const Load& load, double ramp_ms, Simulation& simulation)
      : load_(load),
        ramp_ms_(ramp_ms),
        simulation_(simulation),
        absent_(load.users),
        lengths_(dealt(load)) {}

  /// Those that no reply has prompted, up to the first that is still to come.
  void send_new() {
    while (last_ms_ <= simulation_.now_ms() && (load_.users == 0 || absent_ > 0)) {
      const double gap_ms =
          load_.users == 0 ? ms_a_second / load_.requests_per_s
                           : ramp_ms_ / as_real(load_.users) + load_.think_ms / as_real(absent_--);
      send(last_ms_ += gap_ms * gaps_.pause());
    }
  }
  void read_reply() {
    if (load_.users > 0) send(simulation_.now_ms() + load_.think_ms * thoughts_.pause());
  }

 private:
  void send(double at_ms) { simulation_.send(at_ms, lengths_[sent_++ % lengths_.size()]); }

  const Load& load_;
  double ramp_ms_;
  Simulation& simulation_;
  std::int64_t absent_;
  /// Sent in turn, so that every stretch which is timed has them all.
  std::vector<Lengths> lengths_;
  double last_ms_ = 0;
  std::size_t sent_ = 0;
  Deck gaps_{sample_size, 2};
  Deck thoughts_{sample_size, 3};
};

}  // namespace

std::vector<Lengths> sample_between(Lengths least, Lengths most) {
  Deck replies(sample_size, 4);
  std::vector<Lengths> sample(sample_size);
  for (std::int64_t i = 0; i < sample_size; ++i) {
    sample[i] = {
        least.prompt + middle_of(i, sample_size, most.prompt - least.prompt + 1),
        least.reply + middle_of(replies.deal(), sample_size, most.reply - least.reply + 1)};
  }
  return sample;
}

std::vector<Lengths> sample_of(std::vector<Lengths> requests) {
  const std::int64_t count = std::ssize(requests);
  if (count <= sample_size) return requests;
  std::ranges::stable_sort(requests, {}, &Lengths::prompt);
  std::vector<Lengths> sample(sample_size);
  // By means, so that a few very long prompts keep their share of the work.
  for (std::int64_t i = 0; i < sample_size; ++i) {
    const std::span alike(requests.begin() + i * count / sample_size,
                          requests.begin() + (i + 1) * count / sample_size);
    for (const Lengths& one : alike) sample[i].prompt += one.prompt;
    sample[i].prompt /= std::ssize(alike);
  }
  constexpr std::int64_t each = sample_size / prompt_classes;
  // Each class takes other quantiles, so that together they reach the longest replies.
  Deck places(each, 5);
  Deck offsets(prompt_classes, 6);
  for (std::int64_t i = 0; i < prompt_classes; ++i) {
    const std::span alike(requests.begin() + i * count / prompt_classes,
                          requests.begin() + (i + 1) * count / prompt_classes);
    std::ranges::sort(alike, {}, &Lengths::reply);
    const std::int64_t offset = offsets.deal();
    for (Lengths& one : std::span(sample).subspan(i * each, each)) {
      one.reply =
          alike[middle_of(places.deal() * prompt_classes + offset, sample_size, std::ssize(alike))]
              .reply;
    }
  }
  return sample;
}

Load Load::with_amount(double amount) const {
  Load load = *this;
  if (users > 0) {
    load.users = std::llround(std::ceil(amount));
  } else {
    load.requests_per_s = amount;
  }
  return load;
}

double Load::mean(std::int64_t Lengths::* length) const {
  double sum = 0;
  for (const Lengths& one : sample) sum += as_real(one.*length);
  return sum / as_real(std::ssize(sample));
}

Latencies latencies_of(const Server& server, const Load& load, const Targets& targets,
                       double ramp_ms, bool gives_up) {
  Simulation simulation(server, load.shared_prefix);
  Clients clients(load, ramp_ms, simulation);
  Tally firsts(targets.percentile, targets.first_token_ms);
  Tally tokens(targets.percentile, targets.token_ms.value_or(INFINITY));
  // A queue that never empties is no sign of overload where its users have all been seen.
  const std::int64_t longest_queue = 2 * server.lanes * server.policy.sequences + sample_size;
  std::int64_t most_present = 0;
  std::int64_t planned = sample_size;
  std::int64_t ended = 0;
  std::int64_t preempted = 0;
  std::int64_t ended_when_caught_up = 0;
  double held_ms = 0;
  std::array<double, 4> obstructed_ms{};
  while (firsts.count() < planned && most_present <= longest_queue &&
         !(gives_up && (firsts.is_lost(planned) || tokens.is_lost(planned)))) {
    clients.send_new();
    const double before_ms = simulation.now_ms();
    for (const Sequence* one : simulation.advance()) {
      clients.read_reply();
      if (++ended <= rounds_to_settle * most_present && firsts.count() == 0) continue;
      firsts.add(one->first_token_ms - one->sent_ms);
      if (one->asked.reply > 1) tokens.add(one->token_ms());
      held_ms += one->last_token_ms - one->sent_ms;
      preempted += one->preemptions > 0 ? 1 : 0;
    }
    most_present = std::max(most_present, simulation.present());
    planned = std::max(planned, rounds_to_time * most_present);
    for (const Batch& batch : simulation.batches()) {
      obstructed_ms[static_cast<std::size_t>(batch.obstacle)] += simulation.now_ms() - before_ms;
      if (batch.obstacle == Obstacle::none) ended_when_caught_up = ended;
    }
  }
  const double timed = std::max(1.0, as_real(firsts.count()));
  const bool has_newcomers = load.users == 0 || rounds_to_settle * load.users > ended;
  obstructed_ms[0] = 0;
  const double rate = load.users == 0
                          ? load.requests_per_s
                          : ms_a_second * as_real(load.users) / (held_ms / timed + load.think_ms);
  const bool swamps = rate > server.most_requests_per_s;
  return {.first_token_ms = firsts.at_percentile(),
          .token_ms = tokens.at_percentile(),
          .requests_per_s = rate,
          .preempted_share = as_real(preempted) / timed,
          .is_overloaded = swamps || most_present > longest_queue ||
                           (has_newcomers && ended - ended_when_caught_up > planned / 2),
          .swamps_front_end = swamps,
          .obstacle = static_cast<Obstacle>(std::ranges::max_element(obstructed_ms) -
                                            obstructed_ms.begin())};
}

}  // namespace memprof::traffic

#include "cli/top/feed.hpp"

#include <algorithm>
#include <cmath>
#include <deque>

#include "memprof/error.hpp"

namespace memprof::top {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::size_t longest_queue = 4;
/// A driver with no persistence daemon takes seconds for each card to start.
constexpr Seconds first_answer_limit(30);

}  // namespace

struct Feed::State : SharedState {
  std::deque<Snapshot> ready;
  std::exception_ptr failure;
  bool exhausted = false;
};

Feed::Feed(std::unique_ptr<Sampler> sampler, Seconds interval, Seconds grace)
    : traits_(sampler->traits()),
      interval_(interval),
      grace_(grace),
      answered_at_(Clock::now()),
      state_(std::make_shared<State>()),
      thread_(state_, [state = state_, sampler = std::shared_ptr(std::move(sampler)), interval] {
        work(*state, *sampler, interval);
      }) {}

void Feed::work(State& state, Sampler& sampler, Seconds interval) {
  const auto step = std::chrono::duration_cast<Clock::duration>(interval);
  for (Clock::time_point due;;) {
    std::optional<Snapshot> sample;
    std::exception_ptr failure;
    try {
      sample = sampler.sample();
    } catch (...) {
      failure = std::current_exception();
    }
    // Keeps to the beat, and starts a new one after a delay instead of catching up.
    due += step;
    if (due < Clock::now()) due = Clock::now() + step;

    std::unique_lock lock(state.mutex);
    state.changed.notify_all();
    if (!sample) {
      state.failure = failure;
      state.exhausted = true;
      return;
    }
    state.ready.push_back(std::move(*sample));
    if (step.count() > 0) state.changed.wait_until(lock, due, [&] { return state.stopping; });
    state.changed.wait(lock, [&] { return state.stopping || state.ready.size() < longest_queue; });
    if (state.stopping) return;
  }
}

std::optional<Snapshot> Feed::stale_sample() {
  const Clock::time_point now = Clock::now();
  const Seconds silence = now - answered_at_;
  const std::string reason = (outline_ ? outline_->backend : traits_.backend) +
                             " has not answered for " +
                             std::to_string(std::llround(silence.count())) + " s";
  if (!outline_) {
    if (silence < first_answer_limit + 2 * interval_) return {};
    throw RunError(reason + "; try another --backend");
  }
  if (silence < interval_ + grace_ || now - delivered_at_ < std::max(interval_, Seconds(0.1))) {
    return {};
  }
  delivered_at_ = now;
  Snapshot snapshot = *outline_;
  snapshot.time_unix_s = unix_time_now();
  for (Gpu& gpu : snapshot.gpus) gpu.stale_reason = reason;
  if (snapshot.gpus.empty()) snapshot.warn(reason);
  return snapshot;
}

std::optional<Snapshot> Feed::next(std::chrono::milliseconds timeout) {
  std::unique_lock lock(state_->mutex);
  state_->changed.wait_for(
      lock, timeout, [&] { return !state_->ready.empty() || (state_->exhausted && !ended_); });
  if (state_->ready.empty()) {
    if (state_->failure) std::rethrow_exception(state_->failure);
    ended_ = state_->exhausted;
    return traits_.live ? stale_sample() : std::nullopt;
  }
  if (state_->ready.size() == longest_queue) state_->changed.notify_all();
  Snapshot snapshot = std::move(state_->ready.front());
  state_->ready.pop_front();
  lock.unlock();

  answered_at_ = delivered_at_ = Clock::now();
  Snapshot& outline = outline_.emplace(Snapshot{
      .backend = snapshot.backend, .source = snapshot.source, .simulated = snapshot.simulated});
  for (const Gpu& gpu : snapshot.gpus) outline.gpus.push_back(stale_copy(gpu, ""));
  return snapshot;
}

}  // namespace memprof::top

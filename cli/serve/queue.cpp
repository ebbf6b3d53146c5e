#include "cli/serve/queue.hpp"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "memprof/error.hpp"

namespace memprof::serve {
namespace {

constexpr std::size_t remembered_runs = 1000;

}  // namespace

Queue::Queue(const Store& store, Limits limits)
    : store_(store),
      limits_(limits),
      thread_([this](const std::stop_token& stop) { work(stop); }) {}

OrderedJson Queue::state_of(const Entry& entry) {
  constexpr std::array names = {"queued", "running", "done", "failed", "cancelled", "timed_out"};
  return {{"id", entry.id},
          {"status", names[static_cast<std::size_t>(entry.stage)]},
          {"finished_runs", entry.progress.finished_runs},
          {"total_runs", entry.progress.total_runs},
          {"step", entry.stage == Stage::running ? entry.progress.run : ""},
          {"profile", entry.saved ? OrderedJson("/api/profiles/" + entry.id) : OrderedJson()},
          {"error", entry.error.empty() ? OrderedJson() : OrderedJson(entry.error)},
          {"fit", entry.fit ? OrderedJson("/api/fits/" + entry.id) : OrderedJson()}};
}

std::optional<OrderedJson> Queue::submit(Submission submission) {
  const std::string id = Store::new_id();
  // A search says how many runs it has once it begins.
  std::int64_t runs = 1;
  if (const auto* request = std::get_if<Request>(&submission.asked))
    runs = submission.answer([&] { return load_model(*request); })->runs();
  const std::scoped_lock lock(mutex_);
  const auto is_open = [](const Entry& entry) { return entry.stage <= Stage::running; };
  if (std::ranges::count_if(entries_, is_open) > limits_.waiting) return std::nullopt;
  if (const auto oldest = std::ranges::find_if_not(entries_, is_open);
      entries_.size() >= remembered_runs && oldest != entries_.end()) {
    entries_.erase(oldest);
  }
  entries_.push_back(
      {.id = id, .submission = std::move(submission), .progress = {.total_runs = runs}});
  wake_.notify_one();
  return state_of(entries_.back());
}

std::optional<OrderedJson> Queue::state(const std::string& id) const {
  const std::scoped_lock lock(mutex_);
  const auto entry = std::ranges::find(entries_, id, &Entry::id);
  if (entry == entries_.end()) return std::nullopt;
  return state_of(*entry);
}

std::optional<OrderedJson> Queue::cancel(const std::string& id) {
  const std::scoped_lock lock(mutex_);
  const auto entry = std::ranges::find(entries_, id, &Entry::id);
  if (entry == entries_.end()) return std::nullopt;
  entry->cancel = true;
  if (entry->stage == Stage::queued) {
    entry->stage = Stage::cancelled;
    entry->submission = {};
  }
  return state_of(*entry);
}

OrderedJson Queue::list() const {
  const std::scoped_lock lock(mutex_);
  OrderedJson states = OrderedJson::array();
  for (const Entry& entry : entries_) states.push_back(state_of(entry));
  return states;
}

std::optional<Fit> Queue::fit(const std::string& id) const {
  const std::scoped_lock lock(mutex_);
  const auto entry = std::ranges::find(entries_, id, &Entry::id);
  return entry == entries_.end() ? std::nullopt : entry->fit;
}

void Queue::work(const std::stop_token& stop) {
  const auto next = [&] { return std::ranges::find(entries_, Stage::queued, &Entry::stage); };
  std::unique_lock lock(mutex_);
  while (wake_.wait(lock, stop, [&] { return next() != entries_.end(); }) &&
         !stop.stop_requested()) {
    Entry& entry = *next();
    entry.stage = Stage::running;
    lock.unlock();
    run(entry, stop);
    lock.lock();
  }
}

void Queue::run(Entry& entry, const std::stop_token& stop) {
  const auto deadline = std::chrono::steady_clock::now() + limits_.run_time;
  const auto* asked_fit = std::get_if<FitRequest>(&entry.submission.asked);
  Stage stage = Stage::done;
  std::string error;
  const auto save = [&](const Profile& profile) {
    store_.save(entry.id, profile);
    const std::scoped_lock lock(mutex_);
    entry.saved = true;
    entry.progress.finished_runs = std::ssize(profile.runs);
    entry.progress.total_runs = std::ssize(profile.runs) + profile.missing_runs;
  };
  const auto show = [&](const Progress& progress) {
    const std::scoped_lock lock(mutex_);
    entry.progress.run = progress.run;
    if (asked_fit != nullptr) entry.progress = progress;
  };
  const auto should_stop = [&] {
    const std::scoped_lock lock(mutex_);
    if (std::chrono::steady_clock::now() > deadline) stage = Stage::timed_out;
    if (entry.cancel || stop.stop_requested()) stage = Stage::cancelled;
    return stage != Stage::done;
  };
  const auto make_profile = [&] {
    const Profile profile =
        profile_model(std::get<Request>(entry.submission.asked),
                      {.on_progress = show, .on_update = save, .should_stop = should_stop});
    if (!profile.runs.empty()) save(profile);
    const auto failed = std::ranges::find(profile.runs, Status::failed, &Run::status);
    if (failed != profile.runs.end()) error = failed->error.value_or("a run failed");
    if (stage == Stage::done && profile.missing_runs > 0) error = profile.notes.back();
  };
  const auto search = [&] {
    Fit fit = find_fit(*asked_fit, {.on_progress = show, .should_stop = should_stop});
    for (const FitResult& result : fit.results) error = result.error.value_or(error);
    const std::scoped_lock lock(mutex_);
    entry.progress.finished_runs = std::ssize(fit.results);
    if (stage == Stage::done) entry.progress.total_runs = entry.progress.finished_runs;
    entry.fit = std::move(fit);
  };
  try {
    asked_fit != nullptr ? entry.submission.answer(search) : entry.submission.answer(make_profile);
    if (stage == Stage::timed_out) error = "it passed the limit of --max-run-seconds";
  } catch (const std::exception& failure) {
    error = failure.what();
  }
  const std::scoped_lock lock(mutex_);
  entry.stage = stage == Stage::done && !error.empty() ? Stage::failed : stage;
  entry.error = error;
  entry.submission = {};
}

}  // namespace memprof::serve

// Runs what was submitted, one at a time, and keeps each one's state.
#pragma once

#include <chrono>
#include <condition_variable>
#include <list>
#include <mutex>
#include <thread>

#include "cli/serve/store.hpp"
#include "cli/serve/submission.hpp"

namespace memprof::serve {

class Queue {
 public:
  struct Limits {
    /// Beside the one that is running.
    std::int64_t waiting = 0;
    std::chrono::seconds run_time{};
  };

  /// The store must outlive the queue, whose end cancels what is running.
  Queue(const Store& store, Limits limits);

  /// Each returns the run's state as the API shows it.
  /// Unset if the queue is full. Throws InputError for a request that cannot run.
  std::optional<OrderedJson> submit(Submission submission);
  /// Unset for an id that it does not know.
  std::optional<OrderedJson> state(const std::string& id) const;
  std::optional<OrderedJson> cancel(const std::string& id);
  OrderedJson list() const;
  /// What a search found, once it has ended.
  std::optional<Fit> fit(const std::string& id) const;

 private:
  enum class Stage : std::uint8_t { queued, running, done, failed, cancelled, timed_out };

  struct Entry {
    std::string id;
    Submission submission;
    Stage stage = Stage::queued;
    Progress progress;
    bool cancel = false;
    bool saved = false;
    std::string error;
    std::optional<Fit> fit;
  };

  static OrderedJson state_of(const Entry& entry);
  void work(const std::stop_token& stop);
  void run(Entry& entry, const std::stop_token& stop);

  const Store& store_;
  Limits limits_;
  mutable std::mutex mutex_;
  std::condition_variable_any wake_;
  /// Oldest first.
  std::list<Entry> entries_;
  std::jthread thread_;
};

}  // namespace memprof::serve

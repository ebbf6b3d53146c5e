// What a job has done and what is left, shared by the threads that drive its workers.
#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <set>

#include "models/questions/sizer.hpp"

namespace memprof {

class Board {
 public:
  /// What has happened since the last look.
  struct News {
    std::optional<Profile> draft;
    std::vector<std::string> notices;
    std::vector<Progress> progress;
    bool closed = false;
  };

  /// The model must outlive the board.
  explicit Board(const LoadedModel& model);

  /// Lays out the runs, less those that the request resumes. Throws InputError for a profile that
  /// is not of this request.
  void open(std::vector<DeviceChoice> devices, const std::string& note);
  const DeviceChoice& device(std::size_t site) const { return sites_[site].device; }

  /// Counts the caller in at the site that most needs another worker, if any does.
  std::optional<std::size_t> join();
  /// False if another worker is on that real device: then the site takes no more workers.
  bool admit(std::size_t site, const std::optional<Ready>& worker);
  /// `identity` is that of the admitted worker, or empty.
  void leave(std::size_t site, const std::string& identity);
  bool has_work(std::size_t site) const;

  /// The index of a workload, which must then be finished or given back.
  std::optional<std::size_t> take(std::size_t site);
  void finish(std::size_t site, std::size_t workload, Outcome outcome);
  void give_back(std::size_t site, std::size_t workload);
  /// The site's runs, once, when all have finished and advice is due.
  std::optional<std::vector<Run>> take_advice(std::size_t site);
  void finish_advice(std::size_t site, std::vector<Recommendation> advice);

  void report(const std::string& run, const std::string& step);
  void notice(const std::string& text);
  void close();
  News wait_for_news(std::chrono::milliseconds timeout);

  Profile profile() const;
  bool has_new_runs() const;

 private:
  /// A device of the sweep, and its share of the work.
  struct Site {
    DeviceChoice device;
    std::vector<std::optional<Run>> runs;
    std::deque<std::size_t> pending;
    std::size_t taken = 0;
    std::size_t workers = 0;
    bool full = false;
    /// Until a worker takes it, and until that has finished it.
    bool advice_due = false;
    bool advice_missing = false;
    std::vector<Recommendation> advice;

    bool is_virtual() const { return std::holds_alternative<Gpu>(device); }
    bool advice_ready() const { return advice_due && pending.empty() && taken == 0; }
  };

  void resume(const Profile& earlier);
  std::int64_t finished_runs() const;

  Profile assemble() const;

  const Request& request_;
  const LoadedModel& model_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  /// The heading, and resumed runs that this request does not ask for.
  Profile base_;
  std::vector<Site> sites_;
  std::set<std::string> devices_in_use_;
  News news_;
  bool grown_ = false;
  bool has_new_runs_ = false;
};

}  // namespace memprof

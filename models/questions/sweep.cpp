// Drives the workers, each from a thread of its own, and passes their news to the caller's.
#include "memprof/job.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <thread>

#include "base/units.hpp"
#include "models/questions/advise.hpp"
#include "models/questions/board.hpp"
#include "models/questions/self_fit.hpp"
#include "models/workers/spare_cores.hpp"
#include "profile/names.hpp"

namespace memprof {
namespace {

constexpr std::int64_t most_jobs = 256;

class Sweep {
 public:
  explicit Sweep(const Request& request)
      : request_(request), model_(load_model(request)), board_(*model_) {}

  Profile run(const JobCallbacks& callbacks) {
    std::jthread leader([this](const std::stop_token& token) {
      const std::stop_callback on_unwinding(token, [this] { stop_ = true; });
      guarded([this] { lead(); });
      board_.close();
    });
    relay(callbacks);
    leader.join();
    Profile profile = board_.profile();
    if (!error_ || stop_) return profile;
    if (profile.missing_runs > 0 && !board_.has_new_runs()) std::rethrow_exception(error_);
    if (profile.runs.empty() || !opened_) std::rethrow_exception(error_);
    profile.notes.push_back(fmt::format(
        "{}: {}.", profile.missing_runs > 0 ? "Stopped early" : "A worker was lost", error_text_));
    return profile;
  }

 private:
  void relay(const JobCallbacks& callbacks) {
    for (bool closed = false; !closed;) {
      if (callbacks.should_stop && callbacks.should_stop()) stop_ = true;
      const Board::News news = board_.wait_for_news(std::chrono::milliseconds(100));
      if (news.draft && callbacks.on_update) callbacks.on_update(*news.draft);
      for (const std::string& text : news.notices) {
        if (callbacks.on_notice) callbacks.on_notice(text);
      }
      for (const Progress& progress : news.progress) {
        if (callbacks.on_progress) callbacks.on_progress(progress);
      }
      closed = news.closed;
    }
  }

  /// Keeps the first error. False after one.
  template <class Work>
  bool guarded(Work work) {
    try {
      work();
    } catch (const Stopped&) {
      return true;
    } catch (const std::exception& error) {
      const std::scoped_lock lock(error_mutex_);
      if (!error_) {
        error_ = std::current_exception();
        error_text_ = error.what();
      }
      return false;
    }
    return true;
  }

  JobCallbacks callbacks_for(std::function<bool()> should_stop) {
    return {.should_stop = std::move(should_stop),
            .on_notice = [this](const std::string& text) { board_.notice(text); }};
  }

  void lead() {
    std::unique_ptr<Sizer> opened = choose_sites();
    opened_ = true;
    std::optional<std::size_t> site = board_.join();
    std::vector<std::jthread> others;
    for (std::int64_t i = 1; i < request_.jobs; ++i) {
      others.emplace_back([this] { work(board_.join(), nullptr); });
    }
    // A real GPU that the job chose for itself is one that has no room for a second worker.
    const SpareCores helpers(may_use_spare_cores(*model_),
                             [this] { work(board_.join(), nullptr); });
    work(site, std::move(opened));
  }

  /// Returns the worker that it had to start to learn whether there is a GPU.
  std::unique_ptr<Sizer> choose_sites() {
    std::vector<DeviceChoice> sites = model_->devices;
    std::unique_ptr<Sizer> sizer;
    std::string note;
    if (sites.empty()) {
      board_.report("starting a worker", "loading LibTorch");
      try {
        sizer = std::make_unique<Sizer>(*model_, CudaDevice{},
                                        callbacks_for([this] { return stop_.load(); }));
        sites = {CudaDevice{}};
      } catch (const DeviceUnusable& error) {
        note = fmt::format("No usable GPU ({}), so this is a virtual T4.", error.what());
        sites = {fallback_gpu()};
      }
    }
    board_.open(std::move(sites), note);
    return sizer;
  }

  /// Serves one site after another, until none needs a worker or this one's cannot start.
  void work(std::optional<std::size_t> next, std::unique_ptr<Sizer> sizer) {
    while (next && !stop_) {
      const std::size_t site = *next;
      std::string identity;
      bool starting = true;
      const bool sound = guarded([&] {
        // One that waits in a scheduler's queue gives up once the others have done its work.
        const auto should_stop = [&] { return stop_ || (starting && !board_.has_work(site)); };
        if (!sizer) sizer = start(board_.device(site), callbacks_for(should_stop));
        starting = false;
        if (!board_.admit(site, sizer->worker())) return;
        identity = sizer->worker().value_or(Ready{}).identity;
        serve(site, *sizer);
      });
      sizer.reset();
      board_.leave(site, identity);
      next = sound ? board_.join() : std::nullopt;
    }
  }

  std::unique_ptr<Sizer> start(const DeviceChoice& device, const JobCallbacks& callbacks) {
    if (!runtime_of(request_.options).follows_rules)
      board_.report("starting a worker", key_of(device));
    try {
      return std::make_unique<Sizer>(*model_, device, callbacks);
    } catch (const DeviceUnusable& error) {
      if (std::holds_alternative<Gpu>(device)) throw;
      throw InputError(fmt::format("cannot use {}: {}; --gpu profiles on a virtual card instead",
                                   key_of(device), error.what()));
    }
  }

  void serve(std::size_t site, Sizer& sizer) {
    const std::string device = sizer.worker() ? sizer.worker()->device.name : sizer.gpu()->name;
    while (const auto index = board_.take(site)) {
      const Workload& workload = model_->workloads[*index];
      std::string name = device;
      if (request_.input_shapes.empty()) {
        name += fmt::format(", {}, batch {}, context {}", name_of(workload.dtype), workload.batch,
                            workload.context);
      }
      try {
        board_.finish(site, *index,
                      size_as_started(sizer, workload, {.on_step = [&](const std::string& step) {
                                        board_.report(name, step);
                                      }}));
      } catch (...) {
        board_.give_back(site, *index);
        throw;
      }
    }
    if (const auto runs = board_.take_advice(site)) {
      const auto report = [&](const std::string& step) {
        board_.report(device + ", trying changes", step);
      };
      board_.finish_advice(site, advise(sizer, *runs, report));
    }
  }

  const Request& request_;
  std::unique_ptr<LoadedModel> model_;
  Board board_;
  std::atomic<bool> stop_ = false;
  bool opened_ = false;
  std::mutex error_mutex_;
  std::exception_ptr error_;
  std::string error_text_;
};

}  // namespace

Profile profile_model(const Request& request, const JobCallbacks& callbacks) {
  check_range("--jobs", request.jobs, 1, most_jobs);
  return Sweep(request).run(callbacks);
}

}  // namespace memprof

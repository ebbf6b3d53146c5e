#include "cli/top/llm/inspections.hpp"

#include <algorithm>
#include <map>

#include "cli/top/llm/inspector.hpp"

namespace memprof::top {
namespace {

using Clock = std::chrono::steady_clock;
/// A pid and its start time.
using ProcessKey = std::pair<std::int64_t, double>;

constexpr std::chrono::seconds model_period(3);
/// For a process in which no model was found.
constexpr std::chrono::seconds other_period(60);
constexpr std::chrono::seconds longest_delay(30);

ProcessKey key_of(const Process& process) {
  return {process.pid, process.start_time_unix_s.value_or(0)};
}

}  // namespace

struct Inspections::State : SharedState {
  struct Job {
    std::shared_ptr<Inspector> inspector;
    /// The epoch until the first inspection.
    Clock::time_point due;
    std::optional<Inspection> result;
  };

  State(Count wanted, Text log_path, Procfs proc)
      : wanted(wanted), log_path(std::move(log_path)), proc(std::move(proc)) {}

  Count wanted;
  Text log_path;
  Procfs proc;
  std::map<ProcessKey, Job> jobs;
};

Inspections::Inspections(Count wanted, Text log_path, Procfs proc)
    : state_(std::make_shared<State>(wanted, std::move(log_path), std::move(proc))),
      thread_(state_, [state = state_] { work(*state); }) {}

void Inspections::work(State& state) {
  std::unique_lock lock(state.mutex);
  while (!state.stopping) {
    const auto next =
        std::ranges::min_element(state.jobs, {}, [](const auto& at) { return at.second.due; });
    const auto due = next == state.jobs.end() ? Clock::now() + other_period : next->second.due;
    if (due > Clock::now()) {
      state.changed.wait_until(lock, due);
      continue;
    }
    const ProcessKey key = next->first;
    const std::shared_ptr<Inspector> inspector = next->second.inspector;
    lock.unlock();
    std::optional<Inspection> result;
    try {
      result = inspector->inspect();
    } catch (const std::exception& error) {
      result = Inspection{.notes = {std::string("The inspection failed: ") + error.what()}};
    }
    lock.lock();
    if (const auto job = state.jobs.find(key); job != state.jobs.end()) {
      job->second.due =
          Clock::now() + (result || key.first == state.wanted ? model_period : other_period);
      job->second.result = std::move(result);
    }
    state.changed.notify_all();
  }
}

void Inspections::attach(std::vector<Process>& processes, std::chrono::milliseconds patience) {
  std::unique_lock lock(state_->mutex);
  std::map<ProcessKey, State::Job> jobs;
  for (const Process& process : processes) {
    const bool wanted = process.pid == state_->wanted;
    if (process.match == Match::none) continue;
    if (!wanted && process.kind != Kind::llm && process.kind != Kind::ml) continue;
    if (auto known = state_->jobs.extract(key_of(process))) {
      jobs.insert(std::move(known));
    } else {
      jobs[key_of(process)].inspector = std::make_shared<Inspector>(
          process.pid, wanted ? state_->log_path : Text(), state_->proc);
      state_->changed.notify_all();
    }
  }
  state_->jobs = std::move(jobs);
  const auto is_new = [](const auto& at) { return at.second.due == Clock::time_point(); };
  if (patience.count() > 0) {
    state_->changed.wait_for(lock, patience,
                             [&] { return std::ranges::none_of(state_->jobs, is_new); });
  }

  for (Process& process : processes) {
    const auto job = state_->jobs.find(key_of(process));
    if (job == state_->jobs.end()) continue;
    if (!is_new(*job) && Clock::now() < job->second.due + longest_delay) {
      process.llm = job->second.result;
    } else if (process.kind == Kind::llm) {
      process.llm = Inspection{.notes = {"Its inspection has not finished."}};
    }
    if (process.llm && !process.llm->figures.empty()) process.kind = Kind::llm;
    if (process.llm && process.llm->server) process.runtime = process.llm->server;
  }
}

}  // namespace memprof::top

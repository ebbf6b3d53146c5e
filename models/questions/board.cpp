#include "models/questions/board.hpp"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <utility>

#include "analysis/advice.hpp"
#include "base/text.hpp"
#include "profile/runs.hpp"

namespace memprof {
namespace {

[[noreturn]] void refuse_resuming(const std::string& reason) {
  throw InputError("cannot resume: " + reason + "; leave out --resume, or choose another -o");
}

void check_same_job(const Profile& earlier, const Profile& now) {
  if (earlier.producer != Producer::run || !earlier.model || !now.model) {
    refuse_resuming("the profile is not from `memprof run`");
  }
  if (earlier.environment.memprof != now.environment.memprof) {
    refuse_resuming("the profile was made by memprof " + in_quotes(earlier.environment.memprof));
  }
  const ModelInfo& a = *earlier.model;
  const ModelInfo& b = *now.model;
  // A TorchScript model's parameters are known only once it has loaded.
  if (a.name != b.name || a.architecture != b.architecture || a.weights != b.weights ||
      a.digest != b.digest || a.max_context != b.max_context ||
      a.sliding_window != b.sliding_window || (b.parameters != 0 && a.parameters != b.parameters)) {
    refuse_resuming("the profile is of another model or other weights, " + in_quotes(a.name));
  }
}

}  // namespace

Board::Board(const LoadedModel& model)
    : request_(model.request),
      model_(model),
      base_{.producer = Producer::run,
            .environment = {.memprof = MEMPROF_VERSION},
            .model = model.info,
            .notes = model.notes} {}

void Board::open(std::vector<DeviceChoice> devices, const std::string& note) {
  const std::scoped_lock lock(mutex_);
  if (!note.empty()) base_.notes.insert(base_.notes.begin(), note);
  for (DeviceChoice& device : devices) {
    sites_.push_back({.device = std::move(device),
                      .runs = std::vector<std::optional<Run>>(model_.workloads.size()),
                      .advice_due = request_.advice && request_.input_shapes.empty()});
  }
  if (request_.resume) resume(*request_.resume);
  for (Site& place : sites_) {
    for (std::size_t i = 0; i < place.runs.size(); ++i) {
      if (!place.runs[i]) place.pending.push_back(i);
    }
    if (!place.pending.empty()) {
      // Advice is on the device's most demanding run, which may now be another.
      place.advice.clear();
      std::erase_if(base_.recommendations, [&](const Recommendation& advice) {
        return advice.baseline_run.starts_with(key_of(place.device) + "/");
      });
    }
    if (!place.advice.empty()) place.advice_due = false;
    place.advice_missing = place.advice_due;
  }
}

void Board::resume(const Profile& earlier) {
  check_same_job(earlier, base_);

  base_.environment = earlier.environment;
  base_.model = earlier.model;
  std::map<std::string, std::pair<Site*, std::size_t>> slots;
  for (Site& place : sites_) {
    for (std::size_t i = 0; i < model_.workloads.size(); ++i) {
      slots[run_id(key_of(place.device), model_.workloads[i], request_)] = {&place, i};
    }
  }
  for (const Run& run : earlier.runs) {
    const auto slot = slots.find(run.id);
    if (slot == slots.end()) {
      base_.runs.push_back(run);
      continue;
    }
    const auto [place, index] = slot->second;
    const auto* gpu = std::get_if<Gpu>(&place->device);
    Workload wanted = model_.workloads[index];
    if (wanted.options.runtime_version == any_version && run.workload)
      wanted.options.runtime_version = run.workload->options.runtime_version;
    const bool other_engine = run.engine && has_installed_engine(run) != model_.installed;
    if (other_engine || (run.workload && run.workload != wanted) ||
        (gpu != nullptr && run.device.capacity_bytes != gpu->capacity_bytes)) {
      refuse_resuming("its run " + in_quotes(run.id) + " was made with other flags" +
                      (run.workload ? ", in " + runtime_name(run.workload->options) : ""));
    }
    if (run.status != Status::failed) place->runs[index] = run;
  }
  for (const Recommendation& advice : earlier.recommendations) {
    const auto slot = slots.find(advice.baseline_run);
    (slot == slots.end() ? base_.recommendations : slot->second.first->advice).push_back(advice);
  }
}

std::optional<std::size_t> Board::join() {
  const std::scoped_lock lock(mutex_);
  std::optional<std::size_t> best;
  for (std::size_t i = 0; i < sites_.size(); ++i) {
    const Site& place = sites_[i];
    const bool one_device = place.full || (!place.is_virtual() && request_.launcher.empty());
    const std::size_t work = place.pending.size() + place.taken + (place.advice_ready() ? 1 : 0);
    if (place.workers >= work || (one_device && place.workers > 0)) continue;
    if (place.pending.empty() && !place.advice_ready()) continue;
    if (!best || place.workers < sites_[*best].workers) best = i;
  }
  if (best) ++sites_[*best].workers;
  return best;
}

bool Board::admit(std::size_t site, const std::optional<Ready>& worker) {
  if (!worker) return true;
  const std::scoped_lock lock(mutex_);
  if (!sites_[site].is_virtual() && !devices_in_use_.insert(worker->identity).second) {
    sites_[site].full = true;
    return false;
  }

  base_.environment.libtorch = worker->libtorch;
  base_.environment.cuda = worker->cuda;
  return true;
}

void Board::leave(std::size_t site, const std::string& identity) {
  const std::scoped_lock lock(mutex_);
  --sites_[site].workers;
  devices_in_use_.erase(identity);
}

bool Board::has_work(std::size_t site) const {
  const std::scoped_lock lock(mutex_);
  return !sites_[site].pending.empty() || sites_[site].advice_ready();
}

std::optional<std::size_t> Board::take(std::size_t site) {
  const std::scoped_lock lock(mutex_);
  Site& place = sites_[site];
  if (place.pending.empty()) return std::nullopt;
  const std::size_t workload = place.pending.front();
  place.pending.pop_front();
  ++place.taken;
  return workload;
}

void Board::finish(std::size_t site, std::size_t workload, Outcome outcome) {
  const std::scoped_lock lock(mutex_);
  sites_[site].runs[workload] = std::move(outcome.run);
  --sites_[site].taken;
  if (const auto& counts = outcome.counts; counts && base_.model) {
    base_.model->parameters = counts->parameters;
    base_.model->vision_parameters = counts->vision_parameters;
  }
  grown_ = has_new_runs_ = true;
  changed_.notify_all();
}

void Board::give_back(std::size_t site, std::size_t workload) {
  const std::scoped_lock lock(mutex_);
  sites_[site].pending.push_front(workload);
  --sites_[site].taken;
}

std::optional<std::vector<Run>> Board::take_advice(std::size_t site) {
  const std::scoped_lock lock(mutex_);
  Site& place = sites_[site];
  if (!place.advice_ready()) return std::nullopt;
  place.advice_due = false;
  std::vector<Run> runs;
  for (const auto& run : place.runs) {
    if (run) runs.push_back(*run);
  }
  return runs;
}

void Board::finish_advice(std::size_t site, std::vector<Recommendation> advice) {
  const std::scoped_lock lock(mutex_);
  sites_[site].advice = std::move(advice);
  sites_[site].advice_missing = false;
  grown_ = true;
  changed_.notify_all();
}

std::int64_t Board::finished_runs() const {
  std::int64_t count = 0;
  for (const Site& place : sites_) {
    count += std::ranges::count_if(place.runs, [](const auto& run) { return run.has_value(); });
  }
  return count;
}

void Board::report(const std::string& run, const std::string& step) {
  const std::scoped_lock lock(mutex_);
  news_.progress.push_back(
      {.finished_runs = finished_runs(), .total_runs = model_.runs(), .run = run, .step = step});
  changed_.notify_all();
}

void Board::notice(const std::string& text) {
  const std::scoped_lock lock(mutex_);
  news_.notices.push_back(text);
}

void Board::close() {
  const std::scoped_lock lock(mutex_);
  news_.closed = true;
  changed_.notify_all();
}

Board::News Board::wait_for_news(std::chrono::milliseconds timeout) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, timeout,
                    [&] { return grown_ || news_.closed || !news_.progress.empty(); });
  if (std::exchange(grown_, false)) news_.draft = assemble();
  return std::exchange(news_, {});
}

Profile Board::assemble() const {
  Profile profile = base_;
  for (const Site& place : sites_) {
    for (const auto& run : place.runs) {
      if (run) note_derived_context(profile.runs.emplace_back(*run), place.device);
    }
    profile.recommendations.insert(profile.recommendations.end(), place.advice.begin(),
                                   place.advice.end());
  }
  profile.missing_runs = model_.runs() - finished_runs();
  if (profile.missing_runs == 0 && std::ranges::any_of(sites_, &Site::advice_missing))
    profile.notes.emplace_back("INCOMPLETE: the advice was not finished; --resume adds it.");
  if (!request_.advice) return profile;
  add_advice_without_reruns(profile);
  if (model_.spec() != nullptr) model_.predictor.price_speed_advice(profile, *model_.spec());
  return profile;
}

Profile Board::profile() const {
  const std::scoped_lock lock(mutex_);
  return assemble();
}

bool Board::has_new_runs() const {
  const std::scoped_lock lock(mutex_);
  return has_new_runs_;
}

}  // namespace memprof

#include "analysis/timing/recorded_calls.hpp"

#include <algorithm>

#include "analysis/timing/overlap.hpp"
#include "base/json_fields.hpp"
#include "base/units.hpp"
#include "profile/findings.hpp"
#include "profile/names.hpp"
#include "profile/runs.hpp"

namespace memprof {
namespace {

using virtual_gpu::QueueEntry;

constexpr int most_fused_launches = 9;
/// Of CUDA graphs, outside every module.
constexpr const char* replay_phase = "replay";

/// The host calls that go with such an operator, and launch nothing.
double python_around(const std::string& name) {
  // A layer has one or the other.
  if (name.ends_with("attention") || name == "softmax") return ops::calls_of_layer;
  // Real values have outliers, which zeros do not.
  if (name == "int8_mixed_scaled_mm") return ops::calls_of_bnb_8bit + ops::calls_of_bnb_outliers;
  if (name == "int8_scaled_mm") return ops::calls_of_bnb_8bit;
  return name.ends_with("_4bit") ? ops::calls_of_bnb_4bit : 0;
}

void add_call(const Json& call, GpuClock& clock) {
  ops::Operator op = ops::read_operator(call);
  if (auto* attention = std::get_if<ops::Attention>(&op)) {
    const Json& sdpa = call.at("attention");
    attention->kernel = ops::choose_kernel(
        *attention, clock.gpu(), from_json_value<Dtype>(sdpa.at("dtype")), sdpa.at("masked"));
    // A program can turn the fused kernels off.
    if (call.at("launches") > most_fused_launches) attention->kernel = ops::AttentionKernel::math;
  }
  const auto name = call.at("name").get<std::string>();
  clock.add_host_calls(python_around(name) * call.at("times").get<double>());
  clock.add(name, op, call.at("times"), call.at("launches"));
}

std::vector<QueueEntry> read_queue(const std::vector<std::int64_t>& numbers) {
  std::vector<QueueEntry> queue;
  for (std::size_t i = 0; i < numbers.size(); i += 4) {
    queue.push_back({static_cast<QueueEntry::Kind>(numbers[i]), numbers.at(i + 1),
                     numbers.at(i + 2), numbers.at(i + 3)});
  }
  return queue;
}

}  // namespace

GpuClock RecordedCalls::price(const Json& work) {
  GpuClock clock(*curves_);
  for (const Json& call : work.at("calls")) add_call(call, clock);
  const std::vector<QueueEntry> queue = read_queue(work.at("queue"));
  has_received_ |= std::ranges::count(queue, QueueEntry::Kind::receive, &QueueEntry::kind) > 0;
  const double launches = std::max(1.0, work.at("launches").get<double>());
  const Transfers transfers = play_transfers(queue, clock.ms() / launches, *curves_);
  clock.add_transfers(transfers.total_ms, transfers.wait_ms);
  const auto collectives = static_cast<double>(transfers.collectives);
  clock.add_host_calls(collectives * ops::demand_of(ops::AllReduce{}, clock.gpu()).host_calls);
  // What no call explains is a small kernel of one, where the calls are known to be complete.
  const double others = std::max(0.0, work.at("unexplained").get<double>() - collectives);
  const double unpriced = std::min(others, work.at("most_unpriced").get<double>());
  clock.add_unpriced(unpriced);
  if (others > unpriced) clock.add("small kernels", ops::Pass{}, 1, others - unpriced);
  for (const Json& replay : work.at("replays")) {
    GpuClock graph = price(replay);
    graph.add_host_calls(-graph.host_calls());
    clock.add(graph, replay.at("times"));
  }
  return clock;
}

void RecordedCalls::add(const Json& news, const Gpu* gpu) {
  if (gpu == nullptr || news.is_null()) return;
  if (!curves_) curves_ = std::make_unique<CardCurves>(curves_of(*gpu));
  for (const Json& work : news.at("phases")) {
    Phase& phase = phases_.try_emplace(work.at("phase"), Phase{GpuClock(*curves_)}).first->second;
    phase.clock.add(price(work), 1);
    phase.calls += work.at("stretches").get<std::int64_t>();
  }
  if (!news.contains("steps")) return;
  TrainingStep& step = step_.emplace(TrainingStep{.timed_steps = news["steps"]});
  for (const Json& work : news.at("parts")) {
    step.tokens += work.at("tokens").get<std::int64_t>() / step.timed_steps;
    step.parts.push_back({.name = work.at("phase"),
                          .calls = work.at("stretches"),
                          .operators = price(work).summary()});
  }
}

void RecordedCalls::describe(Run& run) const {
  if (has_received_) {
    warn(run, "unpriced_communication",
         "Its ranks send to each other, as a pipeline's stages do. The times leave out how long "
         "one waits for another.");
  }
  if (run.training) {
    if (step_ && step_->timed_steps > 0) run.step = step_;
    return;
  }
  if (phases_.contains(replay_phase))
    run.phases.push_back({.name = replay_phase, .repetitions = phases_.at(replay_phase).calls});
  for (PhaseResult& phase : run.phases) {
    const auto found = phases_.find(phase.name);
    if (found == phases_.end() || found->second.calls == 0) continue;
    // The calls that compiled or captured were left out.
    GpuClock all(*curves_);
    all.add(found->second.clock, real(phase.repetitions) / real(found->second.calls));
    phase.operators = all.summary();
  }
}

}  // namespace memprof

#include "capture/torch/extras.hpp"

#include <torch/csrc/profiler/orchestration/observer.h>

#include "base/files.hpp"
#include "capture/slots.hpp"
#include "profile/finalise.hpp"
#include "profile/findings.hpp"

namespace memprof::capture {
namespace {

void add_trace(Run& run, const Trace& trace) {
  run.trace = trace.run;
  explain(run, {"trace"}, "CUPTI recorded no work in the phase");
  for (PhaseResult& phase : run.phases) {
    const auto found = trace.phases.find(phase.name);
    if (found != trace.phases.end()) phase.trace = found->second;
  }
  if (const auto lost = trace.run.dropped_records + trace.run.incomplete_records; lost > 0) {
    warn(run, "lost_trace_records",
         "CUPTI lost {records} records, so launches and busy time are lower bounds.",
         {{"records", lost}});
  }
}

}  // namespace

Extras::Extras(const ProfilerOptions& options)
    : traces_kernels_(options.trace_kernels), snapshot_path_(options.torch_snapshot_path) {
  // Absolute, in case the program changes its folder.
  if (has_file()) check_writable(snapshot_path_ = std::filesystem::absolute(snapshot_path_));
}

void Extras::start(int device) {
  if (traces_kernels_) start_tracing(device);
  if (has_file()) history_.emplace();
}

void Extras::start_tracing(int device) {
  try {
    // Kineto does not subscribe, so CUPTI would let us take its buffers without a word.
    if (torch::profiler::impl::profilerEnabled())
      throw TracerUnavailable("CUPTI is taken by torch::profiler");
    record(device, [](Recorder& recorder) { recorder.keep_segments(); });
    tracer_.emplace(device);
  } catch (const TracerUnavailable& error) {
    no_trace_reason_ = error.what();
  }
}

void Extras::describe(Run& run) const {
  if (!no_trace_reason_.empty()) explain(run, {"trace"}, no_trace_reason_);
}

void Extras::stop(Run& run, const Recorder& recorder) {
  if (tracer_) add_trace(run, tracer_->finish(recorder.segments()));
  tracer_.reset();
  if (history_) pickle_ = TorchHistory::pickle();
  history_.reset();
}

void Extras::write_file() const {
  if (!pickle_.empty()) memprof::write_file(snapshot_path_, pickle_);
}

}  // namespace memprof::capture

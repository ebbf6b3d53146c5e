#include "capture/session.hpp"

#include "analysis/advice.hpp"
#include "base/files.hpp"
#include "capture/agent.hpp"
#include "memprof/error.hpp"
#include "profile/finalise.hpp"
#include "profile/findings.hpp"
#include "profile/source.hpp"
#include "recording/summarise.hpp"
#include "virtual_gpu/control.hpp"

namespace memprof::capture {
namespace {

std::int64_t virtual_read_backs() {
  const virtual_gpu::Control* control = virtual_gpu::control();
  return control != nullptr ? control->read_backs() : 0;
}

SessionOptions checked(SessionOptions options) {
  if (options.save_interval.count() <= 0) throw InputError("save_interval must be above 0");
  // Absolute, in case the program changes its folder.
  if (!options.save_path.empty())
    check_writable(options.save_path = std::filesystem::absolute(options.save_path));
  return options;
}

void complain(const char* text) noexcept { std::fprintf(stderr, "memprof: %s\n", text); }

void explain_missing_times(Run& run) {
  const bool is_virtual = run.device.kind == DeviceKind::virtual_gpu;
  for (PhaseResult& phase : run.phases) {
    if (is_virtual) phase.time.reset();
    if (phase.time) continue;
    explain(run, {"time"},
            is_virtual ? "a virtual GPU runs no kernels" : "the phase has not finished yet");
  }
}

Profile profile_of(Run run) {
  finalise(run);
  Profile profile{.producer = Producer::library, .environment = {.memprof = MEMPROF_VERSION}};
  profile.source = source_from_variables();
  profile.runs.push_back(std::move(run));
  describe_library(profile);
  add_advice_without_reruns(profile);
  return profile;
}

}  // namespace

Session::Session(SessionOptions options, std::unique_ptr<Backend> backend)
    : options_(checked(std::move(options))),
      backend_(std::move(backend)),
      recorder_(Labels::at_birth, backend_->workspace_probe()),
      stacks_(options_.stacks ? std::make_unique<NativeStacks>() : nullptr),
      is_handed_over_(agent::make_way(backend_->slot())),
      read_backs_at_start_(virtual_read_backs()) {
  try {
    start();
  } catch (...) {
    attachment_.reset();
    if (is_handed_over_) agent::started(backend_->slot(), nullptr);
    throw;
  }
  if (is_handed_over_) agent::started(backend_->slot(), this);
}

void Session::start() {
  const Attachment& attachment = attachment_.emplace(backend_->slot(), recorder_, stacks_.get());
  const auto state = backend_->restart();
  with_recorder([&](Recorder& recorder) { recorder.seed(state); });
  attachment.on_out_of_memory([this] { save_post_mortem(); });
  if (options_.save_path.empty()) return;
  saver_.emplace(options_.save_interval, [this] { try_to_save(options_.save_path); });
}

Session::~Session() {
  try {
    if (is_handed_over_ || !options_.save_path.empty() || backend_->has_files()) finish();
  } catch (const std::exception& error) {
    complain(error.what());
  }
  stop_saving();
}

Profile Session::finish() {
  refuse_if_inherited();
  const auto hand_back = [this] {
    if (is_handed_over_) agent::ended(backend_->slot(), this);
  };
  try {
    Profile profile = finish_once();
    hand_back();
    return profile;
  } catch (...) {
    hand_back();
    throw;
  }
}

Profile Session::finish_once() {
  const std::scoped_lock lock(finish_mutex_);
  if (finished_) return *finished_;
  stop_saving();
  backend_->synchronize();
  Run run = describe();
  attachment_.reset();
  backend_->stop(run, recorder_);
  finished_ = profile_of(std::move(run));
  if (!options_.save_path.empty()) finished_->save(options_.save_path);
  backend_->write_files();
  return *finished_;
}

Stats Session::stats() {
  refuse_if_inherited();
  Stats stats;
  with_recorder([&](Recorder& recorder) {
    stats = {.live = recorder.ledger().current(),
             .peak_bytes = recorder.ledger().peak_bytes(),
             .reserved_bytes = recorder.reserved_bytes()};
  });
  return stats;
}

Profile Session::snapshot() {
  refuse_if_inherited();
  const std::scoped_lock lock(finish_mutex_);
  return finished_ ? *finished_ : profile_of(describe());
}

void Session::refuse_if_inherited() const {
  if (is_inherited()) throw RunError("a Profiler does not follow a fork; start one in the child");
}

void Session::stop_saving() {
  saver_.reset();
  if (attachment_) attachment_->on_out_of_memory(nullptr);
}

/// A failure must not take the program down, so it is only reported, and once.
bool Session::try_to_save(const std::filesystem::path& path) noexcept {
  try {
    // Or else an older profile could land after a newer one.
    const std::scoped_lock lock(save_mutex_);
    profile_of(describe()).save(path);
    return true;
  } catch (const std::exception& error) {
    if (!complained_.exchange(true)) complain(error.what());
    return false;
  }
}

void Session::save_post_mortem() {
  const auto& path = options_.save_path.empty() ? options_.post_mortem_path : options_.save_path;
  if (!path.empty() && try_to_save(path) && !announced_.exchange(true)) {
    complain(("out of memory; for the cause: memprof report " + path.string()).c_str());
  }
}

Run Session::describe() {
  Run run{.id = options_.label.empty() ? "run" : options_.label,
          .label = options_.label,
          .device = backend_->device()};
  const std::vector<std::uintptr_t> workspaces = backend_->workspaces();
  const Names names = [](NameId id) { return capture::names().name(id); };
  HeldBlocks held;
  with_recorder([&](Recorder& recorder) {
    for (const std::uintptr_t address : workspaces) recorder.tag(address, Role::workspace);
    recorder.collect_times();
    held = summarise(recorder, names, run);
  });
  if (stacks_)
    run.stacks = describe_stacks(
        held, {.frames = [this](StackId id) { return frames_of(id); }, .modules = names});
  explain(run, {"trace"}, "kernels were not traced");
  if (const auto theirs = backend_->describe(run)) compare_peaks(run, *theirs);
  explain_missing_times(run);
  explain(run, {"bound"}, "the phases' bytes and FLOPs are not known");
  explain(run, {"sensors"}, "NVML is read only while `memprof run` times a real GPU");
  explain(run, {"quality"}, "not measured");
  if (const std::int64_t count = virtual_read_backs() - read_backs_at_start_; count > 0) {
    doubt(run, "unanswered_reads",
          "the program read values back from the virtual GPU, and got zeros (copies: {copies}).",
          {{"copies", count}});
  }
  return run;
}

std::vector<Frame> Session::frames_of(StackId stack) {
  Stack calls;
  with_recorder([&](Recorder&) { calls = (*stacks_)[stack]; });
  return symbols_.frames(calls);
}

/// Other threads may have raised the peak since the run was described.
void Session::compare_peaks(Run& run, std::int64_t libtorch_bytes) {
  const std::int64_t ours = run.memory.peak_bytes.value_or(0);
  if (libtorch_bytes >= ours && libtorch_bytes <= stats().peak_bytes) return;
  warn(run, "peaks_differ",
       "LibTorch's peak of {libtorch} requested bytes differs from the {events} that its events "
       "add up to. If "
       "the program reset the peak statistics, allocated and reserved cover only the time since.",
       {{"libtorch", libtorch_bytes}, {"events", ours}});
}

}  // namespace memprof::capture

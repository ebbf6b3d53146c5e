#include "memprof/profiler.hpp"

#include <ATen/core/Tensor.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/profiler/orchestration/observer.h>
#include <torch/version.h>
#include <unistd.h>

#include "analysis/advice.hpp"
#include "base/files.hpp"
#include "base/os/libtorch_check.hpp"
#include "built_with.hpp"
#include "capture/backend.hpp"
#include "capture/cupti_tracer.hpp"
#include "capture/handover.hpp"
#include "capture/periodic.hpp"
#include "capture/slots.hpp"
#include "capture/thread_context.hpp"
#include "capture/torch_history.hpp"
#include "profile/finalise.hpp"
#include "profile/findings.hpp"
#include "profile/source.hpp"
#include "recording/summarise.hpp"
#include "virtual_gpu/control.hpp"

namespace memprof {
namespace {

std::unique_ptr<capture::Backend> make_backend(c10::Device device) {
  if (device.is_cpu()) return capture::make_cpu_backend();
  if (device.is_cuda()) return capture::make_cuda_backend(device.index());
  throw InputError("memprof watches the CPU and CUDA devices, not " + device.str());
}

std::int64_t virtual_read_backs() {
  const virtual_gpu::Control* control = virtual_gpu::control();
  return control != nullptr ? control->read_backs() : 0;
}

ProfilerOptions checked(ProfilerOptions options) {
  check_linked_libtorch();
  if (options.save_interval.count() <= 0) throw InputError("save_interval must be above 0");
  if (!options.torch_snapshot_path.empty() && !options.device.is_cuda()) {
    throw InputError(
        "torch_snapshot_path needs a CUDA device: LibTorch keeps no history of the CPU");
  }
  // Absolute, in case the program changes its folder.
  for (auto* path : {&options.save_path, &options.torch_snapshot_path}) {
    if (!path->empty()) check_writable(*path = std::filesystem::absolute(*path));
  }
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
  Profile profile{
      .producer = Producer::library,
      .environment = {
          .memprof = MEMPROF_VERSION, .libtorch = TORCH_VERSION, .cuda = MEMPROF_CUDA_VERSION}};
  if (run.device.kind == DeviceKind::cpu) {
    profile.notes.emplace_back(
        "CPU tensors from before the Profiler started are counted only if they were tagged.");
  }
  if (MEMPROF_LIBTORCH_IS_UNTESTED != 0) {
    profile.notes.emplace_back(
        "LibTorch " TORCH_VERSION
        " is newer than any that this memprof was tested with. "
        "On a GPU, the peak is checked against LibTorch's own statistics; its split is not.");
  }
  profile.source = source_from_variables();
  profile.runs.push_back(std::move(run));
  add_advice_without_reruns(profile);
  return profile;
}

}  // namespace

class [[gnu::visibility("hidden")]] Profiler::Impl {
 public:
  explicit Impl(ProfilerOptions options)
      : options_(checked(std::move(options))),
        backend_(make_backend(options_.device)),
        recorder_(Labels::at_birth, backend_->workspace_probe()),
        stacks_(options_.stacks ? std::make_unique<capture::NativeStacks>() : nullptr),
        attachment_(std::in_place, backend_->slot(), recorder_, stacks_.get()) {
    const auto state = backend_->restart();
    with_recorder([&](Recorder& recorder) { recorder.seed(state); });
    if (options_.trace_kernels) start_tracing();
    if (!options_.torch_snapshot_path.empty()) history_.emplace();
    if (attachment_) attachment_->on_out_of_memory([this] { save_post_mortem(); });
    if (options_.save_path.empty()) return;
    saver_.emplace(options_.save_interval, [this] { try_to_save(options_.save_path); });
  }

  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;
  ~Impl() {
    try {
      if (!options_.save_path.empty() || history_) finish();
    } catch (const std::exception& error) {
      complain(error.what());
    }
    stop_saving();
  }

  /// Set when `memprof exec` takes this profile.
  const Handover* exec = nullptr;

  bool is_inherited() const { return getpid() != owner_; }

  void tag(const at::Tensor& tensor, Role role) {
    if (is_inherited()) return;
    if (!tensor.defined() || !tensor.has_storage() || tensor.storage().nbytes() == 0) return;
    const c10::Device device = tensor.device();
    const int slot = device.is_cpu() ? capture::cpu_slot : device.index();
    if (device.type() != options_.device.type() || slot != backend_->slot()) return;
    c10::DataPtr& data = tensor.storage().unsafeGetStorageImpl()->_mutable_data_ptr_no_checks();
    const LiveBlock block{.address = reinterpret_cast<std::uintptr_t>(data.get()),
                          .bytes = static_cast<std::int64_t>(tensor.storage().nbytes())};
    with_recorder([&](Recorder& recorder) {
      if (!recorder.tag(block.address, role) && backend_->adopt(data)) recorder.adopt(block, role);
      recorder.describe_elements(block.address,
                                 tensor.is_floating_point() ? 8 * tensor.element_size() : 0);
    });
  }

  Stats stats() {
    refuse_if_inherited();
    Stats stats;
    with_recorder([&](Recorder& recorder) {
      stats = {.live = recorder.ledger().current(),
               .peak_bytes = recorder.ledger().peak_bytes(),
               .reserved_bytes = recorder.reserved_bytes()};
    });
    return stats;
  }

  Profile snapshot() {
    refuse_if_inherited();
    const std::scoped_lock lock(finish_mutex_);
    return finished_ ? *finished_ : profile_of(describe());
  }

  Profile finish() {
    refuse_if_inherited();
    const std::scoped_lock lock(finish_mutex_);
    if (finished_) return *finished_;
    stop_saving();
    backend_->synchronize();
    Run run = describe();
    attachment_.reset();
    if (tracer_) add_trace(run, tracer_->finish(recorder_.segments()));
    tracer_.reset();
    finished_ = profile_of(std::move(run));

    const std::string pickle = history_ ? capture::TorchHistory::pickle() : "";
    history_.reset();
    if (!options_.save_path.empty()) finished_->save(options_.save_path);
    if (!pickle.empty()) write_file(options_.torch_snapshot_path, pickle);
    return *finished_;
  }

 private:
  template <class Action>
  void with_recorder(Action action) {
    const std::scoped_lock lock(capture::slot(backend_->slot()).mutex);
    action(recorder_);
  }

  void refuse_if_inherited() const {
    if (is_inherited()) throw RunError("a Profiler does not follow a fork; start one in the child");
  }

  void stop_saving() {
    saver_.reset();
    if (attachment_) attachment_->on_out_of_memory(nullptr);
  }

  /// A failure must not take the program down, so it is only reported, and once.
  bool try_to_save(const std::filesystem::path& path) noexcept {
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

  void save_post_mortem() {
    const auto& path = options_.save_path.empty() ? options_.post_mortem_path : options_.save_path;
    if (!path.empty() && try_to_save(path) && !announced_.exchange(true)) {
      complain(("out of memory; for the cause: memprof report " + path.string()).c_str());
    }
  }

  void start_tracing() {
    try {
      if (!options_.device.is_cuda()) throw capture::TracerUnavailable("CUPTI traces only GPUs");
      // Kineto does not subscribe, so CUPTI would let us take its buffers without a word.
      if (torch::profiler::impl::profilerEnabled()) {
        throw capture::TracerUnavailable("CUPTI is taken by torch::profiler");
      }
      with_recorder([](Recorder& recorder) { recorder.keep_segments(); });
      tracer_.emplace(backend_->slot());
    } catch (const capture::TracerUnavailable& error) {
      no_trace_reason_ = error.what();
    }
  }

  Run describe() {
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
    if (const auto theirs = backend_->describe(run)) compare_peaks(run, *theirs);
    explain_missing_times(run);
    explain(run, {"bound"}, "the phases' bytes and FLOPs are not known");
    explain(run, {"trace"}, no_trace_reason_);
    explain(run, {"sensors"}, "NVML is read only while `memprof run` times a real GPU");
    explain(run, {"quality"}, "not measured");
    if (const std::int64_t count = virtual_read_backs() - read_backs_at_start_; count > 0) {
      doubt(run, "unanswered_reads",
            "the program read values back from the virtual GPU, and got zeros (copies: {copies}).",
            {{"copies", count}});
    }
    return run;
  }

  std::vector<Frame> frames_of(StackId stack) {
    capture::Addresses addresses;
    with_recorder([&](Recorder&) { addresses = stacks_->addresses(stack); });
    return symbols_.frames(addresses);
  }

  /// Other threads may have raised the peak since the run was described.
  void compare_peaks(Run& run, std::int64_t libtorch_bytes) {
    const std::int64_t ours = run.memory.peak_bytes.value_or(0);
    if (libtorch_bytes >= ours && libtorch_bytes <= stats().peak_bytes) return;
    warn(run, "peaks_differ",
         "LibTorch's peak of {libtorch} requested bytes differs from the {events} that its events "
         "add up to. If "
         "the program reset the peak statistics, allocated and reserved cover only the time since.",
         {{"libtorch", libtorch_bytes}, {"events", ours}});
  }

  static void add_trace(Run& run, const capture::Trace& trace) {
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

  pid_t owner_ = getpid();
  ProfilerOptions options_;
  std::unique_ptr<capture::Backend> backend_;
  Recorder recorder_;
  std::unique_ptr<capture::NativeStacks> stacks_;
  capture::Symbols symbols_;
  std::optional<capture::Attachment> attachment_;
  std::optional<capture::CuptiTracer> tracer_;
  std::string no_trace_reason_ = "kernels were not traced";
  std::int64_t read_backs_at_start_ = virtual_read_backs();
  std::mutex finish_mutex_;
  std::optional<Profile> finished_;
  std::optional<capture::TorchHistory> history_;
  std::mutex save_mutex_;
  std::atomic<bool> complained_;
  std::atomic<bool> announced_;
  std::optional<capture::Periodic> saver_;
};

Profiler::Profiler(ProfilerOptions options) {
  const Handover* exec = handover();
  if (exec != nullptr && !(options.device.is_cuda() && exec->make_way(options.device.index())))
    exec = nullptr;
  try {
    impl_ = std::make_unique<Impl>(std::move(options));
  } catch (...) {
    if (exec != nullptr) exec->started(nullptr);
    throw;
  }
  impl_->exec = exec;
  if (exec != nullptr) exec->started(this);
}

Profiler::~Profiler() {
  // In a forked child its threads are gone and its files are the parent's, so it is left as it is.
  if (impl_->is_inherited()) {
    std::ignore = impl_.release();
  } else if (impl_->exec != nullptr) {
    try {
      finish();
    } catch (const std::exception& error) {
      complain(error.what());
    }
  }
}

void Profiler::tag(const at::Tensor& tensor, Category category) { tag(tensor, role_of(category)); }

void Profiler::tag(const at::Tensor& tensor, Role role) { impl_->tag(tensor, role); }

Stats Profiler::stats() const { return impl_->stats(); }

Profile Profiler::snapshot() const { return impl_->snapshot(); }

Profile Profiler::finish() {
  const auto hand_back = c10::make_scope_exit([this] {
    if (impl_->exec != nullptr) impl_->exec->ended(this);
  });
  return impl_->finish();
}

}  // namespace memprof

#include "exec/launch.hpp"

#include <dlfcn.h>
#include <fmt/format.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>

#include "base/files.hpp"
#include "base/os/installation.hpp"
#include "base/os/preload.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "exec/ending.hpp"
#include "exec/environment.hpp"
#include "exec/gather.hpp"
#include "exec/host_verdict.hpp"
#include "exec/host_watch.hpp"
#include "exec/protection.hpp"
#include "exec/settings.hpp"
#include "memprof/error.hpp"
#include "profile/findings.hpp"
#include "profile/runs.hpp"

namespace memprof::exec {
namespace {

namespace fs = std::filesystem;

/// The program's processes cannot tell us of a full disk, since that is how they tell us
/// anything.
void check_room(const fs::path& folder) {
  try {
    write_file(folder / "room", std::string(256 * kib, 'x'));
    fs::remove(folder / "room");
  } catch (const RunError& error) {
    throw RunError(fmt::format(
        "the disk of {} has no room for the program's figures ({}); free some, or set TMPDIR",
        in_quotes(folder.parent_path().string()), error.what()));
  }
}

int count_real_gpus() {
  void* driver = dlopen("libcuda.so.1", RTLD_LAZY);
  if (driver == nullptr) return 0;
  const auto start = reinterpret_cast<int (*)(unsigned)>(dlsym(driver, "cuInit"));
  const auto ask = reinterpret_cast<int (*)(int*)>(dlsym(driver, "cuDeviceGetCount"));
  int count = 0;
  return start != nullptr && ask != nullptr && start(0) == 0 && ask(&count) == 0 ? count : 0;
}

DeviceChoice choose_card(const Program& program, std::vector<std::string>& notes) {
  const std::vector<DeviceChoice>& named = program.devices;
  DeviceChoice device = named.empty() ? CudaDevice{} : named[0];
  if (std::holds_alternative<CpuDevice>(device))
    throw InputError("exec watches a GPU; on the CPU, link the library instead");
  const auto* real = std::get_if<CudaDevice>(&device);
  if (real == nullptr) return device;
  const int real_gpus = count_real_gpus();
  if (program.gpu_count > 1 && real_gpus > 0 &&
      (real->index > 0 || program.gpu_count > real_gpus)) {
    throw InputError(
        fmt::format("--gpu-count {} watches real cards from cuda:0 on, and CUDA sees {}; --gpu "
                    "profiles on virtual cards instead",
                    program.gpu_count, real_gpus));
  }
  if (real->index < real_gpus) return device;
  if (!named.empty()) {
    throw InputError(fmt::format(
        "cannot use {}: CUDA sees no such device; --gpu profiles on a virtual card instead",
        key_of(device)));
  }
  notes.emplace_back("No usable GPU, so this is a virtual T4.");
  return fallback_gpu();
}

/// Puts the environment back, so that another run starts from the user's.
class KeptEnvironment {
 public:
  KeptEnvironment() {
    for (char** entry = environ; *entry != nullptr; ++entry) entries_.emplace_back(*entry);
  }
  KeptEnvironment(const KeptEnvironment&) = delete;
  KeptEnvironment& operator=(const KeptEnvironment&) = delete;
  ~KeptEnvironment() {
    clearenv();
    for (const std::string& entry : entries_) putenv(strdup(entry.c_str()));
  }

 private:
  std::vector<std::string> entries_;
};

void prepare_environment(const Program& program, const DeviceChoice& device,
                         const fs::path& folder) {
  const auto* real = std::get_if<CudaDevice>(&device);
  const fs::path hooks = private_folder() / "exec";
  setenv(exec_folder_variable, folder.c_str(), 1);
  setenv(exec_device_variable, std::to_string(real != nullptr ? real->index : 0).c_str(), 1);
  inject_agent(hooks);
  prepend_to_list("PYTHONPATH", hooks);
  setenv(exec_count_variable, std::to_string(program.gpu_count).c_str(), 1);
  setenv(exec_no_split_variable, program.split ? "" : "1", 1);
  setenv(exec_no_stacks_variable, program.stacks ? "" : "1", 1);
  setenv(exec_may_end_variable, program.is_healthy || program.steps ? "1" : "", 1);
  setenv(exec_steps_variable, program.steps ? std::to_string(*program.steps).c_str() : "", 1);
  setenv(exec_synthetic_variable, program.weights == Weights::synthetic ? "1" : "", 1);
  // Transformers would download kernels.
  if (program.weights == Weights::synthetic) setenv("USE_HUB_KERNELS", "0", 0);
  if (real == nullptr) present_virtual_cards(std::get<Gpu>(device), program.gpu_count, folder);
}

}  // namespace

std::optional<Gpu> virtual_card_of(const Program& program) {
  std::vector<std::string> notes;
  const DeviceChoice device = choose_card(program, notes);
  const auto* gpu = std::get_if<Gpu>(&device);
  return gpu != nullptr ? std::optional(*gpu) : std::nullopt;
}

Outcome profile_program(const Program& program) {
  std::vector<std::string> notes;
  const DeviceChoice device = choose_card(program, notes);
  const auto* gpu = std::get_if<Gpu>(&device);
  if (const auto note = derived_context_note({device})) notes.push_back(*note);
  const TemporaryFolder folder;
  check_room(folder.path());
  const KeptEnvironment users_environment;
  prepare_environment(program, device, folder.path());
  const fs::path llama_log = folder.path() / "llama.log";
  // llama.cpp 1.0 renamed these variables. Its sizes are logged from verbosity 4 on.
  for (const std::string prefix : {"LLAMA_", "LLAMA_ARG_"}) {
    if (gpu == nullptr) break;
    setenv((prefix + "LOG_FILE").c_str(), llama_log.c_str(), 0);
    setenv((prefix + "LOG_VERBOSITY").c_str(), "4", 0);
  }

  std::optional<Protection> protection;
  if (needs_protection(program, gpu != nullptr)) protection.emplace(program, folder.path());

  Ending ending(program, folder.path());
  HostWatch host(folder.path());
  const std::optional<Exit> own_exit =
      run_in_foreground(program.command, protection ? protection->sandbox() : nullptr,
                        [&] { return ending.signal(); });
  host.stop();
  const bool never_healthy =
      program.is_healthy && (own_exit || ending.reason() == Ending::Reason::stuck);
  Exit exit = own_exit.value_or(Exit{});
  Profile profile = gather(folder.path(), {.label = program.label,
                                           .gpu = gpu,
                                           .gpu_count = program.gpu_count,
                                           .ending = exit,
                                           .was_healthy = program.is_healthy && !never_healthy,
                                           .never_healthy = never_healthy});
  host.describe(profile);
  for (Run& run : profile.runs) judge_host(run, program.ram_bytes);
  if ((never_healthy || std::ranges::any_of(profile.runs, lacks_only_ram)) && exit.succeeded())
    exit.status = 1;
  if (gpu != nullptr) std::ranges::copy(notes_on_settings(*gpu), std::back_inserter(notes));
  if (ending.reason() == Ending::Reason::healthy)
    notes.emplace_back("The server was ended once it was healthy, before any request.");
  if (ending.reason() == Ending::Reason::stuck)
    notes.emplace_back(
        "The server was ended, since it used the GPU no more once memory had run out.");
  if (program.steps && exit.succeeded() && std::ranges::none_of(profile.runs, [](const Run& run) {
        return run.training && run.training->steps > 0;
      }))
    notes.emplace_back("--steps had no effect: no step of a torch.optim.Optimizer was seen.");
  const auto lacks_figures = [](const Run& run) {
    return !run.memory.peak_bytes || find_finding(run, "ended_abruptly") != nullptr;
  };
  if (std::ranges::any_of(profile.runs, lacks_figures)) check_room(folder.path());
  profile.notes.insert(profile.notes.begin(), notes.begin(), notes.end());
  Outcome outcome{.profile = std::move(profile),
                  .exit = exit,
                  .llama_log = fs::exists(llama_log) ? read_bytes(llama_log, 256 * mib) : ""};
  if (protection) protection->describe(outcome);
  return outcome;
}

}  // namespace memprof::exec

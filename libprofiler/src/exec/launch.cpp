#include "exec/launch.hpp"

#include <dlfcn.h>
#include <fmt/format.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <cstring>
#include <thread>

#include "base/files.hpp"
#include "base/installation.hpp"
#include "base/preload.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "exec/environment.hpp"
#include "exec/gather.hpp"
#include "exec/settings.hpp"
#include "exec/withheld.hpp"
#include "memprof/error.hpp"
#include "profile/findings.hpp"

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
  if (named.size() > 1) throw InputError("exec runs its program once, so --gpu takes one card");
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
  setenv(exec_agent_variable, (private_folder() / "libmemprof_agent.so").c_str(), 1);
  preload(hooks, "libmemprof_exec.so");
  prepend_to_list("PYTHONPATH", hooks);
  setenv(exec_count_variable, std::to_string(program.gpu_count).c_str(), 1);
  setenv(exec_no_split_variable, program.split ? "" : "1", 1);
  setenv(exec_may_end_variable, program.is_healthy || program.steps ? "1" : "", 1);
  setenv(exec_steps_variable, program.steps ? std::to_string(*program.steps).c_str() : "", 1);
  setenv(exec_synthetic_variable, program.weights == Weights::synthetic ? "1" : "", 1);
  // Transformers would download kernels.
  if (program.weights == Weights::synthetic) setenv("USE_HUB_KERNELS", "0", 0);
  if (real == nullptr) present_virtual_cards(std::get<Gpu>(device), program.gpu_count, folder);
}

/// Asks each process that is being watched for its last figures, and waits for them.
void collect_last_figures(const fs::path& folder) {
  write_file(folder / exec_ending_name, "");
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(60);
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (entry.path().extension() != ".watched") continue;
    const auto pid = static_cast<pid_t>(std::strtol(entry.path().filename().c_str(), nullptr, 10));
    while (!fs::exists(fs::path(entry).replace_extension(".done")) && kill(pid, 0) == 0 &&
           std::chrono::steady_clock::now() < deadline)
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
}

/// The sandbox of one run, with its scratch layer and its way to the hub.
class Protection {
 public:
  Protection(const Program& program, const fs::path& own_folder)
      : relay_(program.policy.open_network || !program.start_hub_relay ? nullptr
                                                                       : program.start_hub_relay()),
        sandbox_(policy_of(program, own_folder), scratch_->path()) {
    if (!program.policy.open_network) keep_trackers_offline();
    if (relay_) lead_hub_clients_to(relay_->port());
  }

  sandbox::Sandbox* sandbox() { return &sandbox_; }

  void describe(Outcome& outcome) {
    sandbox_.join();
    Withheld withheld = withheld_by(sandbox_, scratch_->path());
    for (const std::string& repository : relay_ ? relay_->withheld() : std::vector<std::string>())
      withheld.destinations.push_back(repository + " on the hub");
    if (withheld.folder) outcome.scratch = scratch_;
    if (!withheld.paths.empty() || !withheld.destinations.empty()) {
      for (Run& run : outcome.profile.runs) run.withheld = withheld;
    }
    const std::set<std::string>& missing = sandbox_.missing_calls();
    if (!outcome.exit.succeeded() && !missing.empty()) {
      outcome.profile.notes.push_back(fmt::format(
          "The program was refused {}, which could write past the scratch layer. Most programs "
          "then take another way.",
          joined(std::vector(missing.begin(), missing.end()))));
    }
  }

 private:
  sandbox::Policy policy_of(const Program& program, const fs::path& own_folder) const {
    sandbox::Policy policy = program.policy;
    policy.open_paths.push_back(own_folder);
    policy.open_port = relay_ ? relay_->port() : 0;
    return policy;
  }

  std::shared_ptr<TemporaryFolder> scratch_ = std::make_shared<TemporaryFolder>("memprof-scratch-");
  std::unique_ptr<HubRelay> relay_;
  sandbox::Sandbox sandbox_;
};

bool needs_protection(const Program& program, bool is_virtual) {
  const bool allows_all =
      program.policy.open_network && std::ranges::count(program.policy.open_paths, "/") > 0;
  return (is_virtual || program.weights == Weights::synthetic) && !allows_all;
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
  if (gpu != nullptr) setenv("LLAMA_LOG_FILE", llama_log.c_str(), 0);

  std::optional<Protection> protection;
  if (needs_protection(program, gpu != nullptr)) protection.emplace(program, folder.path());

  bool was_healthy = false;
  const auto ending_signal = [&] {
    const bool has_stepped = fs::exists(folder.path() / exec_stepped_name);
    was_healthy = !has_stepped && program.is_healthy && program.is_healthy();
    if (has_stepped || was_healthy) collect_last_figures(folder.path());
    // A handler of SIGTERM might save a checkpoint, or go on to a script's next command.
    return has_stepped ? SIGKILL : was_healthy ? SIGTERM : 0;
  };
  const std::optional<Exit> own_exit = run_in_foreground(
      program.command, protection ? protection->sandbox() : nullptr, ending_signal);
  Exit exit = own_exit.value_or(Exit{});
  Profile profile = gather(folder.path(), {.label = program.label,
                                           .gpu = gpu,
                                           .gpu_count = program.gpu_count,
                                           .ending = exit,
                                           .never_healthy = program.is_healthy && own_exit});
  if (program.is_healthy && own_exit && exit.succeeded()) exit.status = 1;
  if (gpu != nullptr)
    std::ranges::copy(notes_on_settings(*gpu, folder.path()), std::back_inserter(notes));
  if (was_healthy)
    notes.emplace_back("The server was ended once it was healthy, before any request.");
  if (program.steps && exit.succeeded() && std::ranges::none_of(profile.runs, [](const Run& run) {
        return run.training && run.training->steps > 0;
      }))
    notes.emplace_back("--steps had no effect: no step of a torch.optim.Optimizer was seen.");
  const auto lacks_figures = [](const Run& run) {
    return !run.memory.peak_bytes ||
           std::ranges::count(run.findings, codes::ended_abruptly, &Finding::code) > 0;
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

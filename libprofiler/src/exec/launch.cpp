#include "exec/launch.hpp"

#include <dlfcn.h>
#include <fmt/format.h>

#include <cstdlib>
#include <cstring>

#include "base/files.hpp"
#include "base/installation.hpp"
#include "base/preload.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "exec/environment.hpp"
#include "exec/gather.hpp"
#include "memprof/error.hpp"
#include "profile/findings.hpp"

namespace memprof::exec {
namespace {

namespace fs = std::filesystem;

/// From this compute capability on, PyTorch prefers cuDNN's attention.
constexpr std::int64_t first_cudnn_attention = 90;

class TemporaryFolder {
 public:
  TemporaryFolder() {
    std::string name = fs::absolute(fs::temp_directory_path()) / "memprof-XXXXXX";
    if (mkdtemp(name.data()) == nullptr)
      throw RunError(fmt::format("cannot create {}: {}; TMPDIR names another disk", in_quotes(name),
                                 std::strerror(errno)));
    path_ = name;
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code error;
    fs::remove_all(path_, error);
  }
  const fs::path& path() const { return path_; }

  /// The program's processes cannot tell us of a full disk, since that is how they tell us
  /// anything.
  void check_room() const {
    try {
      write_file(path_ / "room", std::string(256 * kib, 'x'));
      fs::remove(path_ / "room");
    } catch (const RunError& error) {
      throw RunError(fmt::format(
          "the disk of {} has no room for the program's figures ({}); free some, or set TMPDIR",
          in_quotes(path_.parent_path().string()), error.what()));
    }
  }

 private:
  fs::path path_;
};

int count_real_gpus() {
  void* driver = dlopen("libcuda.so.1", RTLD_LAZY);
  if (driver == nullptr) return 0;
  const auto start = reinterpret_cast<int (*)(unsigned)>(dlsym(driver, "cuInit"));
  const auto ask = reinterpret_cast<int (*)(int*)>(dlsym(driver, "cuDeviceGetCount"));
  int count = 0;
  return start != nullptr && ask != nullptr && start(0) == 0 && ask(&count) == 0 ? count : 0;
}

DeviceChoice choose_card(const std::vector<DeviceChoice>& named, std::vector<std::string>& notes) {
  if (named.size() > 1) throw InputError("exec runs its program once, so --gpu takes one card");
  DeviceChoice device = named.empty() ? CudaDevice{} : named[0];
  if (std::holds_alternative<CpuDevice>(device))
    throw InputError("exec watches a GPU; on the CPU, link the library instead");
  const auto* real = std::get_if<CudaDevice>(&device);
  if (real == nullptr || real->index < count_real_gpus()) return device;
  if (!named.empty()) {
    throw InputError(fmt::format(
        "cannot use {}: CUDA sees no such device; --gpu profiles on a virtual card instead",
        key_of(device)));
  }
  notes.emplace_back("No usable GPU, so this is a virtual T4.");
  return fallback_gpu();
}

void prepare_environment(const DeviceChoice& device, const fs::path& folder) {
  const auto* real = std::get_if<CudaDevice>(&device);
  const fs::path hooks = private_folder() / "exec";
  setenv(exec_folder_variable, folder.c_str(), 1);
  setenv(exec_device_variable, std::to_string(real != nullptr ? real->index : 0).c_str(), 1);
  setenv(exec_agent_variable, (private_folder() / "libmemprof_agent.so").c_str(), 1);
  preload(hooks, "libmemprof_exec.so");
  prepend_to_list("PYTHONPATH", hooks);
  if (real != nullptr) return;
  preload_virtual_gpu(describe_card(std::get<Gpu>(device)));
  // By their unversioned names too, a program must find our stand-ins and not a real driver.
  for (const std::string name : {"libcuda.so", "libnvidia-ml.so"}) {
    fs::create_symlink(private_folder() / "virtual-gpu" / (name + ".1"), folder / name);
  }
  prepend_to_list("LD_LIBRARY_PATH", folder);
  if (std::getenv("CUDA_VISIBLE_DEVICES") != nullptr) setenv("CUDA_VISIBLE_DEVICES", "0", 1);
}

}  // namespace

Outcome profile_program(const Program& program) {
  std::vector<std::string> notes;
  const DeviceChoice device = choose_card(program.devices, notes);
  const auto* gpu = std::get_if<Gpu>(&device);
  if (const auto note = derived_context_note({device})) notes.push_back(*note);
  if (gpu != nullptr && gpu->compute_capability >= first_cudnn_attention) {
    setenv("TORCH_CUDNN_SDPA_DEPRIORITIZED", "1", 1);
    notes.emplace_back(
        "PyTorch's own attention kernels ran, where the real card may choose cuDNN's.");
  }
  const TemporaryFolder folder;
  folder.check_room();
  prepare_environment(device, folder.path());
  setenv(exec_no_split_variable, program.split ? "" : "1", 1);

  const Exit exit = run_in_foreground(program.command);
  Profile profile = gather(folder.path(), {.label = program.label, .gpu = gpu, .ending = exit});
  const auto lacks_figures = [](const Run& run) {
    return !run.memory.peak_bytes ||
           std::ranges::count(run.findings, codes::ended_abruptly, &Finding::code) > 0;
  };
  if (std::ranges::any_of(profile.runs, lacks_figures)) folder.check_room();
  profile.notes.insert(profile.notes.begin(), notes.begin(), notes.end());
  return {.profile = std::move(profile), .exit = exit};
}

}  // namespace memprof::exec

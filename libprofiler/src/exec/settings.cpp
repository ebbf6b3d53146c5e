#include "exec/settings.hpp"

#include <fmt/format.h>

#include <cstdlib>

#include "base/os/installation.hpp"
#include "base/os/preload.hpp"
#include "base/text.hpp"
#include "exec/environment.hpp"
#include "hardware/card_file.hpp"
#include "hardware/devices.hpp"
#include "hardware/driver_costs.hpp"
#include "virtual_gpu/control.hpp"

namespace memprof::exec {
namespace {

/// From this compute capability on, PyTorch prefers cuDNN's attention.
constexpr std::int64_t first_cudnn_attention = 90;

/// Above all of its levels.
constexpr const char* silent_kineto = "6";

/// Hollow kernels, and what a tuner chose among them, must not reach the user's own caches.
constexpr std::array cache_variables = {
    "TRITON_CACHE_DIR",   "VLLM_CACHE_ROOT",   "SGLANG_CACHE_DIR", "FLASHINFER_WORKSPACE_BASE",
    "TILELANG_CACHE_DIR", "TVM_FFI_CACHE_DIR", "DG_JIT_CACHE_DIR"};
/// Compiling has a peak of its own, which a run must not lose to an earlier run's cache.
constexpr const char* inductor_cache_variable = "TORCHINDUCTOR_CACHE_DIR";
/// These would lead past the folders above.
constexpr std::array further_caches = {"VLLM_FLASHINFER_AUTOTUNE_CACHE_DIR", "TRITON_CACHE_MANAGER",
                                       "TRITON_REMOTE_CACHE_BACKEND"};
constexpr std::array remote_caches = {
    "TORCHINDUCTOR_AUTOTUNE_REMOTE_CACHE", "TORCHINDUCTOR_FX_GRAPH_REMOTE_CACHE",
    "TORCHINDUCTOR_AUTOGRAD_REMOTE_CACHE", "TORCHINDUCTOR_BUNDLED_AUTOTUNE_REMOTE_CACHE"};

constexpr auto offline_trackers = std::to_array<std::pair<const char*, const char*>>({
    {"WANDB_MODE", "offline"},
    {"SWANLAB_MODE", "offline"},
    {"NEPTUNE_MODE", "offline"},
    {"COMET_START_ONLINE", "0"},
    {"CLEARML_OFFLINE_MODE", "1"},
    {"HF_HUB_DISABLE_TELEMETRY", "1"},
    {"VLLM_NO_USAGE_STATS", "1"},
});

}  // namespace

void inject_agent(const std::filesystem::path& hooks) {
  constexpr const char* name = "libmemprof_exec.so";
  preload(hooks, name);
  setenv(exec_libraries_variable, (installation_root() / "lib").c_str(), 1);
  // A tool that the user has injected, such as Nsight, keeps its place.
  for (const char* variable : {"CUDA_INJECTION64_PATH", "NVTX_INJECTION64_PATH"})
    setenv(variable, (hooks / name).c_str(), 0);
}

void present_virtual_cards(const Gpu& gpu, int count, const std::filesystem::path& folder) {
  preload_virtual_gpu(describe_card(gpu));
  setenv(virtual_gpu::count_variable, std::to_string(count).c_str(), 1);
  setenv(virtual_gpu::costs_variable, describe_driver_costs(gpu).c_str(), 1);
  setenv(exec_card_variable,
         names_card_file(gpu.key) ? std::filesystem::absolute(gpu.key).c_str() : "", 1);
  // The hook lists a training step's operators with PyTorch's profiler, which would log each start.
  setenv("KINETO_LOG_LEVEL", silent_kineto, 0);
  // It speaks of the machine's real cards. What the program sets later speaks of ours.
  unsetenv("CUDA_VISIBLE_DEVICES");

  // By their unversioned names too, a program must find our stand-ins and not a real driver.
  const std::filesystem::path drivers = folder / "drivers";
  std::filesystem::create_directory(drivers);
  for (const std::string name : {"libcuda.so", "libnvidia-ml.so"}) {
    for (const std::string& link : {name, name + ".1"})
      std::filesystem::create_symlink(private_folder() / "virtual-gpu" / (name + ".1"),
                                      drivers / link);
  }
  prepend_to_list("LD_LIBRARY_PATH", drivers);
  setenv("TRITON_LIBCUDA_PATH", drivers.c_str(), 1);

  const std::filesystem::path cache = kernel_cache(folder);
  for (const char* variable : cache_variables) setenv(variable, (cache / variable).c_str(), 1);
  setenv(inductor_cache_variable, (folder / inductor_cache_variable).c_str(), 1);
  setenv("FLASHINFER_NO_DOWNLOAD", "1", 1);
  for (const char* variable : further_caches) unsetenv(variable);
  for (const char* variable : remote_caches) setenv(variable, "0", 1);
  if (gpu.compute_capability >= first_cudnn_attention)
    setenv("TORCH_CUDNN_SDPA_DEPRIORITIZED", "1", 1);
}

void keep_trackers_offline() {
  for (const auto& [variable, value] : offline_trackers) {
    const char* chosen = std::getenv(variable);
    if (chosen == nullptr || std::string_view(chosen) != "disabled") setenv(variable, value, 1);
  }
  const char* mlflow = std::getenv("MLFLOW_TRACKING_URI");
  if (mlflow != nullptr && !std::string_view(mlflow).starts_with("sqlite:"))
    unsetenv("MLFLOW_TRACKING_URI");
}

void lead_hub_clients_to(int port) {
  setenv("HF_ENDPOINT", fmt::format("http://127.0.0.1:{}", port).c_str(), 1);
  // Its Xet client would go to the hub's storage by itself.
  setenv("HF_HUB_DISABLE_XET", "1", 1);
  const char* exempt = std::getenv("no_proxy");
  if (exempt == nullptr) exempt = std::getenv("NO_PROXY");
  const std::string hosts = exempt != nullptr && *exempt != 0 ? exempt + std::string(",") : "";
  for (const char* variable : {"no_proxy", "NO_PROXY"})
    setenv(variable, hosts == "*," ? "*" : (hosts + "127.0.0.1,localhost").c_str(), 1);
}

std::vector<std::string> notes_on_settings(const Gpu& gpu) {
  std::vector<std::string> notes = {"No kernel ran, so the program's own timings mean nothing."};
  if (gpu.compute_capability >= first_cudnn_attention) {
    notes.emplace_back(
        "PyTorch's own attention kernels ran, where the real card may choose cuDNN's "
        "(TORCH_CUDNN_SDPA_DEPRIORITIZED=1).");
  }
  return notes;
}

}  // namespace memprof::exec

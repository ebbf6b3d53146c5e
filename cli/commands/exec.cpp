// memprof exec
#include <dlfcn.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "base/files.hpp"
#include "base/installation.hpp"
#include "base/preload.hpp"
#include "base/text.hpp"
#include "cli/commands/commands.hpp"
#include "cli/commands/profile_file.hpp"
#include "exec/environment.hpp"
#include "exec/gather.hpp"
#include "hardware/devices.hpp"
#include "models/job/plan.hpp"
#include "models/job/worker.hpp"

namespace memprof::cli {
namespace {

namespace fs = std::filesystem;

class TemporaryFolder {
 public:
  TemporaryFolder() {
    std::string name = fs::absolute(fs::temp_directory_path()) / "memprof-XXXXXX";
    if (mkdtemp(name.data()) == nullptr)
      throw RunError(fmt::format("cannot create {}: {}", in_quotes(name), std::strerror(errno)));
    path_ = name;
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code error;
    fs::remove_all(path_, error);
  }
  const fs::path& path() const { return path_; }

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

struct Card {
  std::optional<Gpu> gpu;
  std::int64_t index = 0;
  std::vector<std::string> notes;
};

Card choose_card(const ExecFlags& flags) {
  // The job's own checks of these flags, which do not depend on a model.
  Request request{.model = presets()[0].key, .device = flags.device.value_or("")};
  if (flags.gpu) request.gpus = split_at(*flags.gpu, ',');
  if (flags.gpu_memory) request.gpu_memory_bytes = parse_size(*flags.gpu_memory, "--gpu-memory");
  const Plan plan = make_plan(request);
  if (plan.gpus.size() > 1) throw InputError("exec runs its program once, so --gpu takes one card");
  if (plan.device == "cpu")
    throw InputError("exec watches a GPU; on the CPU, link the library instead");
  Card card;
  if (!plan.gpus.empty()) card.gpu = plan.gpus[0];
  if (!plan.device.empty()) card.index = parse_count(plan.device.substr(5), "--device");
  if (!card.gpu && card.index >= count_real_gpus()) {
    if (!plan.device.empty())
      throw InputError(fmt::format(
          "cannot use {}: CUDA sees no such device; --gpu profiles on a virtual card instead",
          plan.device));
    card.gpu = find_gpu("t4");
    card.notes.emplace_back("No usable GPU, so this is a virtual T4.");
  }
  if (card.gpu && card.gpu->context_is_derived()) {
    card.notes.push_back(
        fmt::format("The CUDA context's size on {} is derived from other cards.", card.gpu->key));
  }
  return card;
}

void prepare_environment(Card& card, const fs::path& folder) {
  const fs::path hooks = private_folder() / "exec";
  setenv(exec_folder_variable, folder.c_str(), 1);
  setenv(exec_device_variable, std::to_string(card.index).c_str(), 1);
  setenv(exec_agent_variable, (private_folder() / "libmemprof_agent.so").c_str(), 1);
  preload(hooks, "libmemprof_exec.so");
  prepend_to_list("PYTHONPATH", hooks);
  if (!card.gpu) return;
  preload_virtual_gpu(greeting_for(*card.gpu).card);
  // By their unversioned names too, a program must find our stand-ins and not a real driver.
  for (const std::string name : {"libcuda.so", "libnvidia-ml.so"}) {
    fs::create_symlink(private_folder() / "virtual-gpu" / (name + ".1"), folder / name);
  }
  prepend_to_list("LD_LIBRARY_PATH", folder);
  if (std::getenv("CUDA_VISIBLE_DEVICES") != nullptr) setenv("CUDA_VISIBLE_DEVICES", "0", 1);
  if (card.gpu->compute_capability >= 90) {
    setenv("TORCH_CUDNN_SDPA_DEPRIORITIZED", "1", 1);
    card.notes.emplace_back(
        "PyTorch's own attention kernels ran, where the real card may choose cuDNN's.");
  }
}

/// The script's name for an interpreter, or else the program's.
std::string default_label(const std::vector<std::string>& program) {
  const auto script =
      std::ranges::find_if(program, [](const std::string& word) { return word.ends_with(".py"); });
  return fs::path(script != program.end() ? *script : program[0]).filename();
}

/// Returns once everything has been written and cleared away.
exec::Ending profile_program(const ExecFlags& flags) {
  flags.output.format();
  if (flags.program.empty())
    throw InputError(
        "exec needs a program after --, as in: memprof exec --gpu t4 -- python infer.py");
  ProfileFile file(flags.profile_path);
  for (const std::string& word : flags.program) {
    if (std::error_code error; fs::equivalent(word, file.path(), error)) {
      throw InputError("the profile would overwrite " + in_quotes(word) +
                       ", which the command names; choose another -o");
    }
  }
  Card card = choose_card(flags);
  const TemporaryFolder folder;
  prepare_environment(card, folder.path());
  setenv(exec_no_split_variable, flags.no_split ? "1" : "", 1);
  const exec::Ending ending = exec::run_in_foreground(flags.program);

  render::NamedProfile named{
      .name = file.path().string(),
      .profile =
          exec::gather(folder.path(), {.label = flags.label.value_or(default_label(flags.program)),
                                       .gpu = card.gpu,
                                       .ending = ending})};
  named.profile.notes.insert(named.profile.notes.begin(), card.notes.begin(), card.notes.end());
  write_all(STDERR_FILENO, "\n" + present({&named, 1}, flags.output, STDERR_FILENO));
  file.save(named.profile);
  notice("Saved " + named.name);
  return ending;
}

}  // namespace

int exec_command(const ExecFlags& flags) { return exec::pass_on(profile_program(flags)); }

}  // namespace memprof::cli

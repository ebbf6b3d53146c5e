// memprof-worker: reads the job's greeting, prepares the environment for its device, and becomes
// the engine. It links no LibTorch, because the virtual GPU must be preloaded before that loads.
// With arguments, it profiles an installed server above virtual cards instead.
#include <dlfcn.h>
#include <fmt/format.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>

#include "base/files.hpp"
#include "base/os/installation.hpp"
#include "base/os/libtorch_check.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "exec/launch.hpp"
#include "hardware/devices.hpp"
#include "memprof/error.hpp"
#include "models/workers/protocol.hpp"

namespace memprof {
namespace {

/// LibTorch's CUDA build maps about 3 GiB of libraries, and each thread takes more.
constexpr std::int64_t least_address_space = 4 * gib;

/// Byte by byte: whatever follows the line is the engine's to read.
std::string read_first_line() {
  std::string line;
  char c = 0;
  while (read(STDIN_FILENO, &c, 1) == 1 && c != '\n') line += c;
  return line;
}

void check_address_space() {
  rlimit limit{};
  if (getrlimit(RLIMIT_AS, &limit) != 0 || limit.rlim_cur >= least_address_space) return;
  throw InputError(fmt::format(
      "ulimit -v allows {} of address space, and LibTorch needs {} to load, even above the virtual "
      "GPU; raise it, for example with `ulimit -v unlimited`",
      format_size(static_cast<std::int64_t>(limit.rlim_cur)), format_size(least_address_space)));
}

/// An engine would say so too, but only after it has loaded LibTorch.
void refuse_without_driver(const std::string& device) {
  if (!device.starts_with("cuda") || dlopen("libcuda.so.1", RTLD_LAZY) != nullptr) return;
  write_all(STDOUT_FILENO, encode(Reply{.refused = "no NVIDIA driver was found"}));
  std::exit(0);
}

[[noreturn]] void become_installed_engine(const std::string& chosen, const std::string& device) {
  const std::string python = python_of(chosen);
  const std::string engine = private_folder() / "exec" / "memprof_installed.py";
  execlp(python.c_str(), python.c_str(), engine.c_str(), device.c_str(), MEMPROF_VERSION, nullptr);
  throw InputError(
      fmt::format("the installed engine cannot run {}: {}; --python names the Python that has your "
                  "Transformers",
                  in_quotes(python), std::strerror(errno)));
}

[[noreturn]] void become_engine() {
  const auto greeting = decode<Greeting>(read_first_line());
  if (greeting.version != MEMPROF_VERSION) {
    throw InputError(fmt::format("the worker is memprof {}, and the job is memprof {}",
                                 MEMPROF_VERSION, printable(greeting.version)));
  }
  check_address_space();
  if (!greeting.python) {
    if (const std::string reason = why_no_builtin_engine(); !reason.empty())
      throw InputError("this needs the built-in engine, and " + reason);
    check_linked_libtorch();
  }
  refuse_without_driver(greeting.device);
  for (const char* variable : allocator_variables) unsetenv(variable);
  // With pages of 4 KiB, a pass over the weights misses the TLB at every row.
  if (greeting.device == "cpu") setenv("THP_MEM_ALLOC_ENABLE", "1", /*replace=*/0);
  if (greeting.device == virtual_device) {
    // It speaks of the machine's real cards, and PyTorch's Python reads it for itself.
    unsetenv("CUDA_VISIBLE_DEVICES");
    preload_virtual_gpu(greeting.card);
  }
  if (greeting.python) become_installed_engine(*greeting.python, greeting.device);
  const std::string engine = private_folder() / "memprof-engine";
  execl(engine.c_str(), engine.c_str(), greeting.device.c_str(), nullptr);
  throw RunError(fmt::format("cannot run {}: {}", in_quotes(engine), std::strerror(errno)));
}

/// `words` are a card's key, its bytes, how many there are, a folder for its answer, log and
/// profile, and the program's command. A server is ended once that folder has a file "healthy".
void profile_program(const std::vector<std::string>& words) {
  const std::filesystem::path folder = words.at(3);
  const exec::Program program{
      .command = {words.begin() + 4, words.end()},
      .devices = choose_devices({words[0]}, std::stoll(words[1]), ""),
      .gpu_count = std::stoi(words[2]),
      .is_healthy = is_file(folder / "server.log") ? [&] { return is_file(folder / "healthy"); }
                                                   : std::function<bool()>(),
      .policy = {.open_paths = {folder / "answer.json", folder / "server.log"}}};
  exec::profile_program(program).profile.save(folder / "profile.json");
}

}  // namespace
}  // namespace memprof

int main(int argc, char** argv) {
  using namespace memprof;
  if (argc == 1 && isatty(STDIN_FILENO) != 0) {
    std::fputs("memprof-worker is started by `memprof run`.\n", stderr);
    return 2;
  }
  try {
    if (argc == 1) become_engine();
    profile_program({argv + 1, argv + argc});
  } catch (const InputError& error) {
    write_all(STDOUT_FILENO, encode(Reply{.refused = error.what(), .bad_input = true}));
    return 2;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 3;
  }
}

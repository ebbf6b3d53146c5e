#include "virtual_gpu/callers.hpp"

#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <execinfo.h>
#include <link.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <span>
#include <string_view>
#include <vector>

#include "virtual_gpu/card.hpp"
#include "virtual_gpu/control.hpp"
#include "virtual_gpu/redirect.hpp"
#include "virtual_gpu/state.hpp"

namespace memprof::virtual_gpu {
namespace {

constexpr const char* use_real_gpu = "; profile this on a real GPU with --device cuda";

using FindLine = void (*)(char* line, std::size_t room);
FindLine find_python_line = nullptr;

struct Frame {
  std::string file;
  /// Empty unless it is exported.
  std::string function;
  std::uintptr_t offset = 0;
  const void* address = nullptr;

  bool is_in(std::initializer_list<std::string_view> libraries) const {
    return std::ranges::any_of(libraries,
                               [&](std::string_view name) { return file.starts_with(name); });
  }
  bool is_nvidia() const {
    return is_in({"libcudart", "libcublas", "libcudnn", "libcufft", "libcurand", "libcusolver",
                  "libcusparse", "libcufile", "libnccl", "libnvshmem"});
  }
};

std::string_view file_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

/// Innermost first, without our own.
std::vector<Frame> stack() {
  std::array<void*, 96> addresses{};
  std::vector<Frame> frames;
  for (void* address : std::span(addresses.data(), backtrace(addresses.data(), addresses.size()))) {
    Dl_info info{};
    if (dladdr(address, &info) == 0 || info.dli_fname == nullptr) continue;
    const Frame frame{.file = std::string(file_name(info.dli_fname)),
                      .function = info.dli_sname != nullptr ? info.dli_sname : "",
                      .offset = reinterpret_cast<std::uintptr_t>(address) -
                                reinterpret_cast<std::uintptr_t>(info.dli_fbase),
                      .address = address};
    if (!frame.is_in({"libmemprof_virtual_gpu"})) frames.push_back(frame);
  }
  return frames;
}

/// What follows `prefix` in the name of each loaded library that starts with it.
std::vector<std::string> loaded(std::string_view prefix) {
  std::pair<std::string_view, std::vector<std::string>> search(prefix, {});
  dl_iterate_phdr(
      [](dl_phdr_info* module, std::size_t, void* data) {
        auto& [start, found] = *static_cast<decltype(search)*>(data);
        const std::string_view name = file_name(module->dlpi_name);
        if (name.starts_with(start)) found.emplace_back(name.substr(start.size()));
        return 0;
      },
      &search);
  return search.second;
}

}  // namespace

void stop(const std::string& reason) {
  auto& kept = tally().stop_reason;
  reason.copy(kept.data(), kept.size() - 1);
  if (!is_tally_kept()) std::fprintf(stderr, "memprof: %s\n", reason.c_str());
  if (find_python_line != nullptr) {
    // It needs Python's lock, which a thread that waits for this one may hold.
    alarm(5);
    std::array<char, 200> line{};
    find_python_line(line.data(), line.size() - 1);
    if (line[0] != 0)
      (std::string("at ") + line.data() + ", " + reason).copy(kept.data(), kept.size() - 1);
  }
  _exit(unsupported_status);
}

void unsupported(const char* call) {
  const std::string_view name = call;
  const char* library = name.starts_with("cudnn")  ? " (cuDNN)"
                        : name.starts_with("nccl") ? " (NCCL)"
                                                   : "";
  stop("the virtual GPU cannot stand in for " + std::string(call) + library + use_real_gpu);
}

std::string calling_place() {
  for (const Frame& frame : stack()) {
    if (frame.is_in({"libtorch", "libc10"})) continue;
    // The offset is for addr2line, since a program seldom exports its functions.
    std::array<char, 24> offset{};
    std::snprintf(offset.data(), offset.size(), "+0x%zx", frame.offset);
    return frame.file + offset.data();
  }
  return "LibTorch";
}

bool is_libtorch_loaded() { return !loaded("libc10_cuda").empty(); }

int runtime_major() {
  int newest = static_runtime_major();
  for (const std::string& rest : loaded("libcudart")) {
    const std::size_t at = rest.find(".so.");
    if (at == std::string::npos) continue;
    const auto major = static_cast<int>(std::strtol(&rest[at + 4], nullptr, 10));
    if (major != 12 && major != 13) {
      stop("the program has loaded CUDA " + std::to_string(major) +
           ", and the virtual GPU stands in for CUDA 12 and 13; use a build of PyTorch for one of "
           "those, or a real GPU with --device cuda");
    }
    newest = std::max(newest, major);
  }
  return newest != 0 ? newest : CUDART_VERSION / 1000;
}

void refuse_real_runtime() {
  if (std::getenv(exec_folder_variable) == nullptr) return;
  runtime_major();
  const std::vector<Frame> frames = stack();
  if (std::ranges::any_of(
          frames, [](const Frame& f) { return f.is_in({"libnvrtc", "libnvJitLink", "libcupti"}); }))
    return;
  // The outermost of NVIDIA's frames is the call that the program made.
  const auto entry =
      std::find_if(frames.rbegin(), frames.rend(), [](const Frame& f) { return f.is_nvidia(); });
  if (entry == frames.rend()) {
    for (const Frame& frame : frames) {
      if (const std::string call = static_call_at(frame.address); !call.empty())
        unsupported((call + " in " + frame.file).c_str());
    }
    stop(
        (frames.empty() ? "the program" : frames[0].file) +
        " has a static CUDA runtime that is stripped of its symbols, or older than CUDA 12, and so "
        "bypasses the virtual GPU; use a build that is not stripped, or one with nvcc -cudart "
        "shared (CUDA_RUNTIME_LIBRARY Shared in CMake), or a real GPU with --device cuda");
  }
  unsupported(
      ((entry->function.empty() ? "a call" : entry->function) + " in " + entry->file).c_str());
}

// For the hook in Python.
extern "C" void memprof_virtual_gpu_on_stop(FindLine find) { find_python_line = find; }

}  // namespace memprof::virtual_gpu

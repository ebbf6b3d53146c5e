// State shared by the stand-ins for the runtime, the driver and the libraries above them.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>

#include "virtual_gpu/arena.hpp"
#include "virtual_gpu/tally.hpp"

namespace memprof::virtual_gpu {

Arena& arena();

/// Shared with other processes, and at `place` if that is given. Null on failure.
void* map_file(int file, std::size_t bytes, void* place = nullptr);

Tally& tally();
/// Whether the tally is in a file that `memprof exec` will read.
bool is_tally_kept();

std::int64_t launches();
void count_launch();
/// A launch that is no kernel.
void count_transfer();
/// Counts one, after loading what the first needs.
int launch_kernel();
void count_read_back();

/// Each library has a type of its own for a status, and in each 0 is success.
struct Success {
  template <class Status>
  operator Status() const {  // NOLINT(google-explicit-constructor)
    return Status{};
  }
};

template <class Out, class Value>
Success answer(Out* out, Value value) {
  if (out != nullptr) *out = static_cast<Out>(value);
  return {};
}

/// A distinct value for a handle that has nothing behind it.
void* new_handle();
template <class Handle>
Success make_handle(Handle* handle) {
  return answer(handle, new_handle());
}

/// Of this thread.
int& current_device();
cudaError_t& last_error();

}  // namespace memprof::virtual_gpu

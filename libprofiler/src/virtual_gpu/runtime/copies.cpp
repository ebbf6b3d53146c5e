// The CUDA runtime's copies. One to a card is dropped, and one from a card gives zeros.
#include <cuda_runtime_api.h>

#include <cstring>

#include "virtual_gpu/runtime/allocations.hpp"
#include "virtual_gpu/runtime/host_ranges.hpp"
#include "virtual_gpu/runtime/queue.hpp"
#include "virtual_gpu/state.hpp"

using namespace memprof::virtual_gpu;

namespace {

/// A smaller copy to or from the host takes no longer than a launch.
constexpr std::size_t least_timed_bytes = 64 << 10;

thread_local bool is_round_trip = false;

void count_copy(const void* to, const void* from, std::size_t bytes, cudaStream_t stream) {
  launching_stream() = stream;
  const bool is_written = Arena::contains(to);
  if (is_written == Arena::contains(from) || bytes < least_timed_bytes) {
    if (is_written) count_launch();
    return;
  }
  if (is_written) count_transfer();
  const bool is_pinned = allocations().around(is_written ? from : to).type == cudaMemoryTypeHost;
  enqueue(is_pinned ? Queued::pinned_copy : Queued::pageable_copy, stream,
          static_cast<std::int64_t>(bytes));
}

cudaError_t copy_rows(void* to, std::size_t to_pitch, const void* from, std::size_t from_pitch,
                      std::size_t width, std::size_t height, cudaStream_t stream = nullptr) {
  count_copy(to, from, width * height, stream);
  if (Arena::contains(to) || width == 0) return cudaSuccess;
  const bool read_back = Arena::contains(from);
  if (read_back && is_round_trip) return cudaSuccess;
  if (read_back) count_read_back();
  for (std::size_t row = 0; row < height; ++row) {
    char* target = static_cast<char*>(to) + row * to_pitch;
    if (read_back) {
      zero_host_bytes(target, width);
    } else {
      std::memmove(target, static_cast<const char*>(from) + row * from_pitch, width);
    }
  }
  return cudaSuccess;
}

}  // namespace

extern "C" {

/// For Python's hook, around code that reads back into a buffer just what it sent from there.
void memprof_virtual_gpu_round_trip(bool begins) { is_round_trip = begins; }

cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind /*kind*/) {
  return copy_rows(to, bytes, from, bytes, bytes, 1);
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind /*kind*/,
                            cudaStream_t stream) {
  return copy_rows(to, bytes, from, bytes, bytes, 1, stream);
}

cudaError_t cudaMemcpy2D(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                         size_t width, size_t height, cudaMemcpyKind /*kind*/) {
  return copy_rows(to, to_pitch, from, from_pitch, width, height);
}

cudaError_t cudaMemcpyFromSymbol(void* to, const void* /*symbol*/, size_t bytes, size_t /*offset*/,
                                 cudaMemcpyKind /*kind*/) {
  if (Arena::contains(to)) return cudaSuccess;
  count_read_back();
  zero_host_bytes(to, bytes);
  return cudaSuccess;
}

cudaError_t cudaMemcpyFromSymbolAsync(void* to, const void* symbol, size_t bytes, size_t offset,
                                      cudaMemcpyKind kind, cudaStream_t /*stream*/) {
  return cudaMemcpyFromSymbol(to, symbol, bytes, offset, kind);
}

cudaError_t cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                              size_t width, size_t height, cudaMemcpyKind /*kind*/,
                              cudaStream_t stream) {
  return copy_rows(to, to_pitch, from, from_pitch, width, height, stream);
}

}  // extern "C"

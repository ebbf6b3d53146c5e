// NCCL's communicators. A collective is a launch that moves nothing, in plain_calls.cpp; Python's
// hook carries the values that it knows. CUDA comes without NCCL's header.
#include <atomic>

#include "virtual_gpu/board.hpp"
#include "virtual_gpu/callers.hpp"
#include "virtual_gpu/card.hpp"
#include "virtual_gpu/control.hpp"
#include "virtual_gpu/state.hpp"

using namespace memprof::virtual_gpu;

struct UniqueId {
  std::array<char, 128> bytes;
};

struct Communicator {
  /// Of a split communicator, these are its parent's.
  int ranks;
  int rank;
  int device;
  /// False for that of a lone rank, which is as its parent.
  bool is_split = false;
};

namespace {

constexpr int cuda_failed = 1;
constexpr int no_colour = -1;

/// By device.
std::array<std::atomic<std::int64_t>, most_cards> buffer_bytes{};

/// One that is alone needs no buffers.
std::int64_t buffers_of(const Communicator& communicator) {
  const int peers = communicator.ranks - 1;
  return peers > 0 ? cost("communicator") + peers * cost("communicator_peer") : 0;
}

int connect(Communicator** communicator, const Communicator& made) {
  const std::int64_t bytes = buffer_bytes[made.device] + buffers_of(made);
  if (bytes > 0 &&
      !(hold(Part::kernels, cost("kernels_with_nccl")) && hold(Part::communication, bytes)))
    return cuda_failed;
  buffer_bytes[made.device] += buffers_of(made);
  return answer(communicator, new Communicator(made));
}

}  // namespace

extern "C" {

int ncclGetUniqueId(UniqueId* id) { return answer(id, UniqueId{{1}}); }

int ncclCommInitRank(Communicator** communicator, int ranks, UniqueId, int rank) {
  return connect(communicator, {ranks, rank, current_device()});
}
int ncclCommInitRankConfig(Communicator** communicator, int ranks, UniqueId id, int rank) {
  return ncclCommInitRank(communicator, ranks, id, rank);
}
int ncclCommInitRankScalable(Communicator** communicator, int ranks, int rank) {
  return ncclCommInitRank(communicator, ranks, {}, rank);
}

int ncclCommInitAll(Communicator** communicators, int ranks, const int* devices) {
  const int before = current_device();
  int status = 0;
  for (int rank = 0; rank < ranks && status == 0; ++rank) {
    current_device() = devices != nullptr ? devices[rank] : rank;
    status = ncclCommInitRank(&communicators[rank], ranks, {}, rank);
  }
  current_device() = before;
  return status;
}

int ncclCommSplit(Communicator* parent, int colour, int /*key*/, Communicator** communicator) {
  if (colour == no_colour) return answer(communicator, nullptr);
  return connect(communicator, {parent->ranks, parent->rank, parent->device, parent->ranks > 1});
}

int ncclCommDestroy(Communicator* communicator) {
  if (communicator != nullptr) buffer_bytes[communicator->device] -= buffers_of(*communicator);
  delete communicator;
  return 0;
}
int ncclCommAbort(Communicator* communicator) { return ncclCommDestroy(communicator); }

int ncclCommCount(const Communicator* communicator, int* ranks) {
  if (communicator->is_split) unsupported("ncclCommCount of a split communicator");
  return answer(ranks, communicator->ranks);
}
int ncclCommUserRank(const Communicator* communicator, int* rank) {
  if (communicator->is_split) unsupported("ncclCommUserRank of a split communicator");
  return answer(rank, communicator->rank);
}
int ncclCommCuDevice(const Communicator* communicator, int* device) {
  return answer(device, communicator->device);
}
int ncclCommGetAsyncError(Communicator*, int* error) { return answer(error, 0); }
const char* ncclGetLastError(Communicator*) { return "out of memory"; }

int ncclCommRegister(Communicator*, void*, std::size_t, void** handle) {
  return make_handle(handle);
}
int ncclCommWindowRegister(Communicator*, void*, std::size_t, void** handle) {
  return make_handle(handle);
}
int ncclRedOpCreatePreMulSum(int* operation) { return answer(operation, 16); }

int ncclMemAlloc(void** pointer, std::size_t bytes) {
  return cudaMalloc(pointer, bytes) == cudaSuccess ? 0 : cuda_failed;
}
int ncclMemFree(void* pointer) { return cudaFree(pointer) == cudaSuccess ? 0 : cuda_failed; }

}  // extern "C"

// NCCL's communicators. A collective is a launch that moves nothing; Python's
// hook carries the values that it knows. CUDA comes without NCCL's header.
#include <algorithm>
#include <atomic>

#include "virtual_gpu/board.hpp"
#include "virtual_gpu/callers.hpp"
#include "virtual_gpu/card.hpp"
#include "virtual_gpu/control.hpp"
#include "virtual_gpu/runtime/queue.hpp"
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
  /// Those that really take part, where Python's hook has told us of a split.
  int members = ranks;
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

thread_local int next_members = 0;

/// What a collective moves, as the all-reduce that would move as much.
enum class Traffic : std::uint8_t {
  whole,     ///< Of `count` elements.
  gathered,  ///< Half of that of every rank's `count` together.
  one_way,   ///< That between two ranks.
};

int communicate(Traffic traffic, std::size_t count, int type, const Communicator* communicator,
                void* stream) {
  // From ncclInt8 to ncclBfloat16. The later ones are of 8 bits.
  constexpr std::array widths = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2};
  auto bytes = static_cast<std::int64_t>(count) * (type < std::ssize(widths) ? widths[type] : 1);
  const int ranks = communicator->members;
  if (traffic == Traffic::gathered) bytes = bytes * ranks / 2;
  count_transfer();
  enqueue(Queued::collective, stream, bytes,
          traffic == Traffic::one_way ? std::min(ranks, 2) : ranks);
  return 0;
}

}  // namespace

// The last arguments are its parameters between the type and the communicator.
#define COLLECTIVE(name, traffic, ...)                                                  \
  int nccl##name(const void*, void*, std::size_t count, int type,                       \
                 __VA_ARGS__ __VA_OPT__(, ) Communicator* communicator, void* stream) { \
    return communicate(Traffic::traffic, count, type, communicator, stream);            \
  }                                                                                     \
  [[gnu::alias("nccl" #name)]] decltype(nccl##name) nccl##name##Config;

extern "C" {

COLLECTIVE(AllReduce, whole, int)
COLLECTIVE(AllGather, gathered)
COLLECTIVE(ReduceScatter, gathered, int)
COLLECTIVE(AlltoAll, gathered)
COLLECTIVE(Gather, gathered, int)
COLLECTIVE(Scatter, gathered, int)
COLLECTIVE(Broadcast, one_way, int)
COLLECTIVE(Reduce, one_way, int, int)

int ncclSend(const void*, std::size_t count, int type, int, Communicator* communicator,
             void* stream) {
  return communicate(Traffic::one_way, count, type, communicator, stream);
}
[[gnu::alias("ncclSend")]] decltype(ncclSend) ncclBcast;

int ncclRecv(void*, std::size_t, int, int, Communicator*, void* stream) {
  count_transfer();
  enqueue(Queued::receive, stream);
  return 0;
}

/// For Python's hook, around the making of a group. 0 is unknown.
void memprof_virtual_gpu_group_size(int members) { next_members = members; }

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
  return connect(communicator, {parent->ranks, parent->rank, parent->device, parent->ranks > 1,
                                next_members > 0 ? next_members : parent->members});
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

// The cuDNN calls that return something, for convolutions and batch normalisation, in the older of
// PyTorch's two ways to them. CUDA comes without cuDNN's header, so the types are declared here.
#include <cstdint>

#include "virtual_gpu/board.hpp"
#include "virtual_gpu/state.hpp"

using namespace memprof::virtual_gpu;

namespace {

/// A tensor or a filter.
struct Operand {
  std::int64_t bytes = 0;
  bool channels_first = false;
};

struct Algorithm {
  int id;
  int status;
  float ms;
  std::size_t workspace_bytes;
  int deterministic = 1;
  int math_type = 0;
  std::array<int, 3> reserved{};
};

/// The other algorithms need no workspace.
constexpr int fastest_algorithm = 1;

std::int64_t bytes_of(int type, int rank, const int* sizes) {
  // Float, double, half, int8, int32, and so on to bfloat16.
  constexpr std::array widths = {4, 8, 2, 1, 4, 1, 1, 1, 1, 2};
  return std::accumulate(sizes, sizes + rank, std::int64_t{type < std::ssize(widths) ? widths[type] : 1}, std::multiplies{});
}

/// An assumption, since cuDNN chooses by heuristics that need a card. Tensor cores want the channels
/// last, so operands in the other order are copied.
std::size_t assumed_workspace(const Operand* a, const Operand* b, const Operand* c) {
  const std::int64_t copies = a->bytes + b->bytes + c->bytes;
  update_seat(current_device(), [&](Seat& seat) {
    seat.cudnn_workspace_bytes = std::max(seat.cudnn_workspace_bytes, copies);
  });
  return a->channels_first || b->channels_first || c->channels_first ? copies : 0;
}

int list_algorithms(const Operand* a, const Operand* b, const Operand* c, int room, int* count, Algorithm* list) {
  list[0] = {.id = fastest_algorithm, .status = 0, .ms = 1, .workspace_bytes = assumed_workspace(a, b, c)};
  if (room > 1) list[1] = {.id = 0, .status = 0, .ms = 2, .workspace_bytes = 0};
  return answer(count, std::min(room, 2));
}

}  // namespace

// Each pass names its two inputs, the convolution, and then its output.
#define PASS(name)                                                                                   \
  int cudnnGetConvolution##name##Algorithm_v7(void*, Operand* a, Operand* b, void*, Operand* c,       \
                                              int room, int* count, Algorithm* list) {               \
    return list_algorithms(a, b, c, room, count, list);                                              \
  }                                                                                                  \
  int cudnnFindConvolution##name##AlgorithmEx(void*, Operand* a, void*, Operand* b, void*, void*,     \
                                              Operand* c, void*, int room, int* count, Algorithm* list) { \
    return list_algorithms(a, b, c, room, count, list);                                              \
  }                                                                                                  \
  int cudnnGetConvolution##name##WorkspaceSize(void*, Operand* a, Operand* b, void*, Operand* c,      \
                                               int algorithm, std::size_t* bytes) {                  \
    return answer(bytes, algorithm == fastest_algorithm ? assumed_workspace(a, b, c) : 0);           \
  }

extern "C" {

PASS(Forward)
PASS(BackwardData)
PASS(BackwardFilter)

int cudnnCreate(void** handle) { return make_handle(handle); }
int cudnnCreateConvolutionDescriptor(void** handle) { return make_handle(handle); }
int cudnnCreateActivationDescriptor(void** handle) { return make_handle(handle); }
int cudnnCreateTensorDescriptor(Operand** tensor) { return answer(tensor, new Operand); }
int cudnnCreateFilterDescriptor(Operand** filter) { return answer(filter, new Operand); }
int cudnnDestroyTensorDescriptor(Operand* tensor) {
  delete tensor;
  return 0;
}
int cudnnDestroyFilterDescriptor(Operand* filter) { return cudnnDestroyTensorDescriptor(filter); }

int cudnnSetTensorNdDescriptor(Operand* tensor, int type, int rank, const int* sizes, const int* strides) {
  return answer(tensor, Operand{bytes_of(type, rank, sizes), strides[1] != 1});
}
int cudnnSetFilterNdDescriptor(Operand* filter, int type, int /*format*/, int rank, const int* sizes) {
  return answer(filter, Operand{bytes_of(type, rank, sizes)});
}

// Batch normalisation is assumed to need no workspace.
int cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(void*, int, int, void*, void*, void*, void*, void*, std::size_t* bytes) {
  return answer(bytes, 0);
}
int cudnnGetBatchNormalizationTrainingExReserveSpaceSize(void*, int, int, void*, void*, std::size_t* bytes) {
  return answer(bytes, 0);
}
int cudnnGetBatchNormalizationBackwardExWorkspaceSize(void*, int, int, void*, void*, void*, void*, void*, void*, void*, std::size_t* bytes) {
  return answer(bytes, 0);
}

}  // extern "C"

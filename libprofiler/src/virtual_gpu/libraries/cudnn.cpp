// The cuDNN calls that return something, for convolutions and the layers around them. CUDA comes
// without cuDNN's headers, so the numbers below are from cudnn_graph.h.
#include <cstdint>
#include <span>
#include <utility>

#include "virtual_gpu/board.hpp"
#include "virtual_gpu/callers.hpp"
#include "virtual_gpu/runtime/queue.hpp"
#include "virtual_gpu/state.hpp"

using namespace memprof::virtual_gpu;

namespace {

/// Tensors go into an operation, that into a graph, and so on up to a plan. Each knows no more than
/// the tensors under it.
struct Operands {
  std::int64_t bytes = 0;
  bool channels_first = false;
  /// Of a tensor, while it is being described.
  std::int64_t elements = 1;
  std::int64_t element_bytes = 0;
};

/// The kinds after this are for attention, matrix products and fused normalisation.
constexpr int tensor_kind = 17;
constexpr int int64_type = 3;
constexpr int descriptor_type = 15;

enum CudnnAttribute : std::uint16_t {
  heuristic_results = 202,
  chosen_engine = 300,
  engine_workspace = 303,
  engine_shared_memory = 304,
  plan_engine = 401,
  plan_workspace = 402,
  tensor_type = 901,
  tensor_sizes = 902,
  tensor_strides = 903,
};

/// An assumption, since cuDNN chooses by heuristics that need a card. Tensor cores want the
/// channels last, so operands in the other order are copied.
std::int64_t assumed_workspace(const Operands& operands) {
  update_seat(current_device(), [&](Seat& seat) {
    seat.cudnn_workspace_bytes = std::max(seat.cudnn_workspace_bytes, operands.bytes);
  });
  // A rerun seeks the least need, and a card that is short does without.
  const bool is_rerun = std::cmp_equal(card().properties.totalGlobalMem, roomy_card_bytes);
  return operands.channels_first && !is_rerun ? operands.bytes : 0;
}

}  // namespace

extern "C" {

int cudnnCreate(void** handle) { return make_handle(handle); }
int cudnnCreateTensorDescriptor(void** handle) { return make_handle(handle); }
int cudnnCreateActivationDescriptor(void** handle) { return make_handle(handle); }
int cudnnCreateFilterDescriptor(void** handle) { return make_handle(handle); }
int cudnnCreateLRNDescriptor(void** handle) { return make_handle(handle); }
int cudnnCreatePoolingDescriptor(void** handle) { return make_handle(handle); }
int cudnnCreateReduceTensorDescriptor(void** handle) { return make_handle(handle); }
int cudnnSetStream(void*, void* stream) { return answer(&launching_stream(), stream); }
int cudnnGetStream(void*, void** stream) { return answer(stream, nullptr); }

int cudnnBackendCreateDescriptor(int kind, Operands** descriptor) {
  if (kind > tensor_kind)
    unsupported("cudnnBackendCreateDescriptor for anything but a convolution");
  return answer(descriptor, new Operands);
}

int cudnnBackendDestroyDescriptor(Operands* descriptor) {
  delete descriptor;
  return 0;
}

int cudnnBackendSetAttribute(Operands* own, int attribute, int type, std::int64_t count,
                             const void* values) {
  // Float, double, half, int8, int32, and so on to bfloat16.
  constexpr std::array widths = {4, 8, 2, 1, 4, 1, 1, 1, 1, 2};
  const auto* numbers = static_cast<const std::int64_t*>(values);
  if (attribute == tensor_type) {
    const int id = *static_cast<const int*>(values);
    own->element_bytes = id < std::ssize(widths) ? widths[id] : 1;
  }
  if (attribute == tensor_sizes)
    own->elements = std::accumulate(numbers, numbers + count, std::int64_t{1}, std::multiplies{});
  if (attribute == tensor_strides) own->channels_first = numbers[1] != 1;
  if (type != descriptor_type) return 0;
  for (const Operands* part : std::span(static_cast<const Operands* const*>(values), count)) {
    own->bytes += part->bytes + part->elements * part->element_bytes;
    own->channels_first = own->channels_first || part->channels_first;
  }
  return 0;
}

int cudnnBackendGetAttribute(const Operands* own, int attribute, int type, std::int64_t room,
                             std::int64_t* count, void* values) {
  auto* descriptors = static_cast<Operands**>(values);
  switch (attribute) {
    case heuristic_results:
      // The second needs no workspace. PyTorch takes it when the first does not fit.
      if (room > 0 && values != nullptr) *descriptors[0] = *own;
      return answer(count, room == 1 ? 1 : 2);
    case chosen_engine:
    case plan_engine:
      if (values != nullptr) *descriptors[0] = *own;
      return answer(count, 1);
    case engine_workspace:
    case plan_workspace:
      answer(static_cast<std::int64_t*>(values), assumed_workspace(*own));
      return answer(count, 1);
    case engine_shared_memory:
      answer(static_cast<std::int32_t*>(values), 0);
      return answer(count, 1);
    default:
      // An engine's index, and its lists of notes and of knobs.
      if (type == int64_type && room > 0) answer(static_cast<std::int64_t*>(values), 0);
      return answer(count, 0);
  }
}

// Reductions and batch normalisation are assumed to need no workspace.
int cudnnGetReductionIndicesSize(void*, void*, void*, void*, std::size_t* bytes) {
  return answer(bytes, 0);
}
int cudnnGetReductionWorkspaceSize(void*, void*, void*, void*, std::size_t* bytes) {
  return answer(bytes, 0);
}
int cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(void*, int, int, void*, void*, void*,
                                                             void*, void*, std::size_t* bytes) {
  return answer(bytes, 0);
}
int cudnnGetBatchNormalizationTrainingExReserveSpaceSize(void*, int, int, void*, void*,
                                                         std::size_t* bytes) {
  return answer(bytes, 0);
}
int cudnnGetBatchNormalizationBackwardExWorkspaceSize(void*, int, int, void*, void*, void*, void*,
                                                      void*, void*, void*, std::size_t* bytes) {
  return answer(bytes, 0);
}

}  // extern "C"

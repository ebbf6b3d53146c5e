// CUDA graphs. PyTorch keeps a graph's tensors in a pool of its own, so all that is needed here is
// to say which streams are being captured, and to charge for what the driver keeps.
#include "virtual_gpu/runtime/graphs.hpp"

#include <algorithm>
#include <map>
#include <mutex>

#include "virtual_gpu/board.hpp"
#include "virtual_gpu/card.hpp"
#include "virtual_gpu/control.hpp"
#include "virtual_gpu/state.hpp"

struct CUgraph_st {
  memprof::virtual_gpu::CaptureId capture;
  std::int64_t launches_before;
  std::int64_t nodes = 0;
};

struct CUgraphExec_st {
  std::int64_t bytes;
  int device;
};

namespace memprof::virtual_gpu {
namespace {

struct Graphs {
  std::mutex mutex;
  std::map<cudaStream_t, cudaGraph_t> capturing;
  CaptureId last_capture = 0;
  std::array<std::int64_t, most_cards> live_bytes{};
};

Graphs& graphs() {
  static auto* const instance = new Graphs;
  return *instance;
}

cudaGraph_t graph_of(cudaStream_t stream) {
  const std::scoped_lock lock(graphs().mutex);
  const auto found = graphs().capturing.find(stream);
  return found != graphs().capturing.end() ? found->second : nullptr;
}

}  // namespace

CaptureId capture_of(cudaStream_t stream) {
  const CUgraph_st* graph = graph_of(stream);
  return graph != nullptr ? graph->capture : 0;
}

void join_capture(cudaStream_t stream, CaptureId capture) {
  const std::scoped_lock lock(graphs().mutex);
  auto& capturing = graphs().capturing;
  const auto open =
      std::ranges::find(capturing, capture, [](auto& c) { return c.second->capture; });
  if (open != capturing.end()) capturing.emplace(stream, open->second);
}

}  // namespace memprof::virtual_gpu

using namespace memprof::virtual_gpu;

extern "C" {

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
  const std::scoped_lock lock(graphs().mutex);
  if (graphs().capturing.contains(stream)) return last_error() = cudaErrorIllegalState;
  graphs().capturing[stream] = new CUgraph_st{++graphs().last_capture, launches()};
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  *graph = graph_of(stream);
  if (*graph == nullptr) return last_error() = cudaErrorIllegalState;
  (*graph)->nodes = launches() - (*graph)->launches_before;
  const std::scoped_lock lock(graphs().mutex);
  std::erase_if(graphs().capturing, [&](const auto& c) { return c.second == *graph; });
  return cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     CaptureId* id, cudaGraph_t* graph,
                                     const cudaGraphNode_t** dependencies,
                                     const cudaGraphEdgeData** edges, size_t* count) {
  cudaGraph_t open = graph_of(stream);
  if (open == nullptr) return answer(status, cudaStreamCaptureStatusNone);
  answer(id, open->capture);
  answer(graph, open);
  answer(dependencies, nullptr);
  answer(edges, nullptr);
  answer(count, 0);
  return answer(status, cudaStreamCaptureStatusActive);
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return cudaStreamGetCaptureInfo(stream, status);
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* count) {
  return answer(count, nodes == nullptr ? graph->nodes : 0);
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* instance, cudaGraph_t graph,
                                          unsigned long long) {
  const std::int64_t bytes = cost("graph") + graph->nodes * cost("graph_node");
  const std::scoped_lock lock(graphs().mutex);
  std::int64_t& live = graphs().live_bytes[current_device()];
  if (!hold(Part::kernels, cost("kernels_with_graphs")) || !hold(Part::graphs, live + bytes))
    return last_error() = cudaErrorMemoryAllocation;
  live += bytes;
  return answer(instance, new CUgraphExec_st{bytes, current_device()});
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* instance, cudaGraph_t graph,
                                 unsigned long long flags) {
  return cudaGraphInstantiateWithFlags(instance, graph, flags);
}

cudaError_t cudaGraphExecUpdate(cudaGraphExec_t, cudaGraph_t,
                                cudaGraphExecUpdateResultInfo* result) {
  return answer(result, cudaGraphExecUpdateResultInfo{});
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t instance) {
  const std::scoped_lock lock(graphs().mutex);
  graphs().live_bytes[instance->device] -= instance->bytes;
  delete instance;
  return cudaSuccess;
}

cudaError_t cudaUserObjectCreate(cudaUserObject_t* object, void*, cudaHostFn_t, unsigned,
                                 unsigned) {
  return make_handle(object);
}

// What a graph allocates is counted with the pools.
cudaError_t cudaDeviceGetGraphMemAttribute(int, cudaGraphMemAttributeType, void* bytes) {
  return answer(static_cast<std::uint64_t*>(bytes), 0);
}
cudaError_t cudaDeviceSetGraphMemAttribute(int, cudaGraphMemAttributeType, void*) {
  return cudaSuccess;
}

}  // extern "C"

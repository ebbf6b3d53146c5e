// The decisions of ggml's CUDA back end that change memory. Each names the function that it
// follows, in ggml/src/ggml-cuda; read those again when the pin of llama.cpp moves.
#pragma once

#include <ggml-backend-impl.h>

#include "models/runtimes/llama_cpp/worker/protocol.hpp"

namespace memprof::llama_cpp {

inline constexpr std::size_t cuda_alignment = 128;

/// ggml_backend_cuda_device_supports_op, in the refusals that a model's shapes or types can meet.
bool has_kernel(const Card& card, const ggml_tensor& op);
/// ggml_backend_cuda_device_offload_op: whether the host's weights are copied over for it.
bool is_worth_offloading(const ggml_tensor& op);
/// ggml_backend_cuda_buffer_type_get_alloc_size.
std::size_t allocation_bytes(const Card& card, const ggml_tensor& tensor);
/// ggml_backend_cuda_graph_optimize, for its fusions of a GLU and of the experts' sum.
void keep_fused_inputs(const Card& card, ggml_cgraph* graph,
                       const ggml_backend_graph_optimize_params& fusions);
/// What a matrix product takes from the pool while it runs: ggml_cuda_mul_mat and
/// ggml_cuda_mul_mat_id. Other operators take far less.
std::int64_t pool_bytes(const Card& card, const ggml_tensor& product);

}  // namespace memprof::llama_cpp

#include "models/runtimes/llama_cpp/worker/cuda_rules.hpp"

#include <algorithm>
#include <span>

namespace memprof::llama_cpp {
namespace {

/// Compute capabilities: the P100's, and the first with DP4A, with tensor cores, and with MMA.
constexpr std::int64_t p100 = 60;
constexpr std::int64_t dp4a = 61;
constexpr std::int64_t volta = 70;
constexpr std::int64_t turing = 75;
/// MATRIX_ROW_PADDING, MMVQ_MAX_BATCH_SIZE and op_offload_min_batch_size.
constexpr std::int64_t row_padding = 512;
constexpr std::int64_t largest_vector_batch = 8;
constexpr std::int64_t least_offloaded_batch = 32;
/// The rows and columns of MMQ's tile, and the threads of a block of the state-space kernels.
constexpr std::int64_t tile = 128;

template <class T>
bool is_among(T value, std::initializer_list<std::type_identity_t<T>> values) {
  return std::ranges::count(values, value) > 0;
}

/// ggml_cuda_get_best_fattn_kernel.
bool has_flash_kernel(const Card& card, const ggml_tensor& op) {
  const ggml_tensor &q = *op.src[0], &k = *op.src[1], &v = *op.src[2];
  const auto is_readable = [](const ggml_tensor& cache) { return cache.type != GGML_TYPE_IQ4_NL; };
  const bool gathers_rows = op.src[5] != nullptr;
  if (!is_readable(k) || !is_readable(v) || (gathers_rows && card.compute_capability < turing))
    return false;
  if (is_among(k.ne[0], {40, 64, 72, 80, 96, 112, 128, 256})) return v.ne[0] == k.ne[0];
  const std::int64_t group = q.ne[2] / k.ne[2];
  if (group < 2 || op.src[3] == nullptr) return false;
  return (k.ne[0] == 192 && v.ne[0] == 128 && group % 8 == 0) ||
         (k.ne[0] == 320 && v.ne[0] == 256 && group % 32 == 0) ||
         (is_among(k.ne[0], {512, 576}) && v.ne[0] == 512);
}

/// ggml_cuda_should_use_mmq: whether quantised weights are multiplied as they are stored.
bool uses_mmq(const Card& card, const ggml_tensor& product) {
  const ggml_type type = product.src[0]->type;
  const std::int64_t capability = card.compute_capability;
  return ggml_is_quantized(type) && type != GGML_TYPE_IQ1_M &&
         (capability >= turing || product.op == GGML_OP_MUL_MAT_ID ||
          (capability >= dp4a && capability < volta));
}

std::int64_t batch_of(const ggml_tensor& op) {
  if (op.op == GGML_OP_GET_ROWS) return 0;
  if (op.op == GGML_OP_MUL_MAT) return op.ne[1];
  return is_among(op.op, {GGML_OP_MUL_MAT_ID, GGML_OP_ROPE}) ? op.ne[2] : ggml_nrows(&op);
}

/// ggml_cuda_mul_mat_q_fusion_matches, for the gate, the up projection and their GLU.
bool starts_fused_glu(std::span<ggml_tensor*> nodes) {
  if (nodes.size() < 3 || nodes[2]->op != GGML_OP_GLU) return false;
  return std::ranges::all_of(nodes.first(2), [&](ggml_tensor* one) {
    return is_among(one, {nodes[2]->src[0], nodes[2]->src[1]}) &&
           is_among(one->op, {GGML_OP_MUL_MAT, GGML_OP_MUL_MAT_ID}) &&
           one->src[0]->type == nodes[0]->src[0]->type && one->src[0]->ne[1] % tile == 0 &&
           is_among(one->src[0]->type, {GGML_TYPE_Q4_K, GGML_TYPE_Q5_K, GGML_TYPE_Q6_K,
                                        GGML_TYPE_Q8_0, GGML_TYPE_IQ4_XS, GGML_TYPE_NVFP4});
  });
}

/// ggml_cuda_match_moe_weighted_reduction: the chosen experts' results are weighted, viewed one by
/// one and added up. Null unless `nodes` start so.
ggml_tensor* weighted_sum_of_experts(std::span<ggml_tensor*> nodes) {
  const ggml_tensor* weighted = nodes[0];
  const auto count = static_cast<std::size_t>(2 * weighted->ne[1]);
  const bool matches = weighted->op == GGML_OP_MUL && weighted->src[1]->ne[0] == 1 && count > 2 &&
                       count <= nodes.size() && nodes[1]->view_src == weighted &&
                       nodes[count - 1]->op == GGML_OP_ADD;
  return matches ? nodes[count - 1] : nullptr;
}

}  // namespace

bool has_kernel(const Card& card, const ggml_tensor& op) {
  if (op.src[0] == nullptr) return true;
  const ggml_tensor& first = *op.src[0];
  switch (op.op) {
    case GGML_OP_MUL_MAT:
    case GGML_OP_MUL_MAT_ID:
      return !is_among(first.type, {GGML_TYPE_TQ1_0, GGML_TYPE_TQ2_0});
    case GGML_OP_FLASH_ATTN_EXT:
      return has_flash_kernel(card, op);
    case GGML_OP_SSM_CONV:
      return first.ne[1] % tile == 0;
    case GGML_OP_SSM_SCAN:
      // Mamba 2, or else Mamba.
      return op.src[3]->ne[0] == 1
                 ? is_among(first.ne[0], {64, 96, 128, 256}) && first.ne[1] % 16 == 0
                 : first.ne[0] == 16 && first.ne[2] % tile == 0;
    default:
      return !is_among(op.op, {GGML_OP_CUSTOM, GGML_OP_MAP_CUSTOM1, GGML_OP_MAP_CUSTOM2,
                               GGML_OP_MAP_CUSTOM3, GGML_OP_WIN_PART, GGML_OP_WIN_UNPART});
  }
}

bool is_worth_offloading(const ggml_tensor& op) { return batch_of(op) >= least_offloaded_batch; }

std::size_t allocation_bytes(const Card& card, const ggml_tensor& tensor) {
  std::size_t bytes = ggml_nbytes(&tensor);
  if (ggml_is_quantized(tensor.type) && tensor.ne[0] % row_padding != 0)
    bytes += ggml_row_size(tensor.type, row_padding - tensor.ne[0] % row_padding);
  if (tensor.op != GGML_OP_FLASH_ATTN_EXT || !has_flash_kernel(card, tensor)) return bytes;
  // For a prompt, flash attention keeps an F16 copy of any other cache behind its result.
  const ggml_tensor *k = tensor.src[1], *v = tensor.src[2];
  const bool v_is_k =
      v->view_src != nullptr &&
      (v->view_src == k || (v->view_src == k->view_src && v->view_offs == k->view_offs));
  for (const ggml_tensor* cache : {k, v}) {
    if (cache->type != GGML_TYPE_F16 && (cache == k || !v_is_k))
      bytes = GGML_PAD(bytes, cuda_alignment) + ggml_nelements(cache) * sizeof(ggml_fp16_t);
  }
  return bytes;
}

void keep_fused_inputs(const Card& card, ggml_cgraph* graph,
                       const ggml_backend_graph_optimize_params& fusions) {
  const std::span nodes(ggml_graph_nodes(graph), ggml_graph_n_nodes(graph));
  const auto keep = [&](std::initializer_list<ggml_tensor*> tensors, ggml_tensor* until) {
    for (ggml_tensor* tensor : tensors) {
      if (tensor != nullptr) fusions.add_alloc_dep(fusions.user_data, tensor, until);
    }
  };
  for (auto at = nodes.begin(); at != nodes.end(); ++at) {
    const std::span rest(at, nodes.end());
    if (card.compute_capability >= turing && starts_fused_glu(rest)) {
      for (ggml_tensor* product : rest.first(2))
        keep({product, product->src[0], product->src[1], product->src[2]}, rest[2]);
    }
    if (ggml_tensor* sum = weighted_sum_of_experts(rest))
      keep({rest[0]->src[0], rest[0]->src[1]}, sum);
  }
}

std::int64_t pool_bytes(const Card& card, const ggml_tensor& product) {
  const ggml_tensor &weights = *product.src[0], &input = *product.src[1];
  const bool has_experts = product.op == GGML_OP_MUL_MAT_ID;
  const std::int64_t inputs = GGML_PAD(input.ne[0], row_padding) * ggml_nrows(&product);
  const auto quantised_input = static_cast<std::int64_t>(ggml_row_size(GGML_TYPE_Q8_1, inputs));
  if (batch_of(product) <= largest_vector_batch) return quantised_input;
  // MMQ also has a tile of floats for each multiprocessor's partial sums.
  if (uses_mmq(card, product))
    return quantised_input + card.multiprocessors * tile * tile * std::int64_t{sizeof(float)};
  // cuBLAS gets copies in the type that it computes in. Experts go one by one, from sorted rows.
  const bool has_fast_half = card.compute_capability == p100 || card.compute_capability >= volta;
  const bool in_half = has_fast_half && weights.type != GGML_TYPE_F32 &&
                       ggml_prec_get_acc(&product) != GGML_PREC_F32;
  const std::int64_t size = in_half ? sizeof(ggml_fp16_t) : sizeof(float);
  std::int64_t elements = in_half || has_experts ? inputs + ggml_nelements(&product) : 0;
  if (ggml_is_quantized(weights.type) || std::cmp_not_equal(ggml_type_size(weights.type), size))
    elements += ggml_nelements(&weights) / (has_experts ? weights.ne[2] : 1);
  return elements * (has_experts ? std::int64_t{sizeof(float)} : size);
}

}  // namespace memprof::llama_cpp

#include "analysis/timing/operators.hpp"

#include <algorithm>
#include <cmath>

#include "base/json_fields.hpp"

namespace memprof::ops {

constexpr auto spellings(Arithmetic) {
  return std::array{"fp32", "half", "byte_weights", "nibble_weights",
                    "int8", "fp8",  "fp8_blocks",   "fp4"};
}
constexpr auto spellings(AttentionKernel) {
  return std::array{"tuned", "flash", "efficient", "math"};
}

void describe(auto& f, Pass& op) {
  f.required("elements", op.elements);
  f.required("bytes", op.bytes);
  f.always("strided", op.strided);
}

void describe(auto& f, Matmul& op) {
  f.required("rows", op.rows);
  f.required("outputs", op.outputs);
  f.required("inputs", op.inputs);
  f.always("matrices", op.matrices);
  f.always("taps", op.taps);
  f.always("arithmetic", op.arithmetic);
}

void describe(auto& f, Attention& op) {
  f.always("kernel", op.kernel);
  f.required("batch", op.batch);
  f.required("heads", op.heads);
  f.required("kv_heads", op.kv_heads);
  f.required("queries", op.queries);
  f.required("keys", op.keys);
  f.required("attended", op.attended);
  f.required("key_dim", op.key_dim);
  f.required("value_dim", op.value_dim);
  f.required("cached_bytes", op.cached_bytes);
}

void describe(auto& f, Experts& op) {
  f.required("tokens", op.tokens);
  f.required("hidden", op.hidden);
  f.required("width", op.width);
  f.required("count", op.count);
  f.required("per_token", op.per_token);
  f.always("arithmetic", op.arithmetic);
}

void describe(auto& f, AllReduce& op) {
  f.required("bytes", op.bytes);
  f.required("ranks", op.ranks);
  f.always("tuned", op.tuned);
}

namespace {

// Beside its kernel, each of these has a module, views and a library's choice of algorithm.
constexpr double calls_of_product = 3;
constexpr double calls_of_attention = 6;
constexpr double calls_of_collective = 8;

/// PyTorch's fused kernels predate Hopper's instructions. The FlashAttention-3 paper finds them
/// slower there by 1.5 to 2, and the FlashAttention-2 paper the efficient kernel by about 1.5 more.
constexpr double older_instructions = 1.75;
constexpr double efficient_over_flash = 1.5;
constexpr double efficient_query_tile = 64;

/// With the scales of groups of weights.
double weight_bytes(Arithmetic arithmetic) {
  constexpr std::array bytes = {4.0, 2.0, 1.0, 0.53, 1.0, 1.0, 1.0, 0.56};
  return bytes.at(static_cast<std::size_t>(arithmetic));
}

/// A card without the instructions widens the weights, as serving engines do.
Arithmetic possible(Arithmetic arithmetic, const Gpu& gpu) {
  using enum Arithmetic;
  if (arithmetic == fp4 && gpu.compute_capability < 100) return nibble_weights;
  const bool is_fp8 = arithmetic == fp8 || arithmetic == fp8_blocks;
  return is_fp8 && gpu.compute_capability < 89 ? byte_weights : arithmetic;
}

struct Demands {
  const Gpu& gpu;

  Demand operator()(const Pass& op) const {
    if (!op.strided) return {.kind = "elementwise.vectorised", .bytes = op.bytes};
    return {.kind = "elementwise.strided", .bytes = op.bytes, .flops = op.elements};
  }

  Demand operator()(const Matmul& op) const {
    const Arithmetic arithmetic = possible(op.arithmetic, gpu);
    const double float_bytes = arithmetic == Arithmetic::fp32 ? 4 : 2;
    // Narrow arithmetic first writes a narrow copy of its input, and reads that.
    const double input_bytes = arithmetic >= Arithmetic::int8 ? 4 : float_bytes;
    return {.kind = "product." + name_of(arithmetic),
            .bytes = op.matrices *
                     (op.outputs * op.inputs * weight_bytes(arithmetic) +
                      op.rows * (op.inputs / op.taps * input_bytes + op.outputs * float_bytes)),
            .flops = 2 * op.matrices * op.rows * op.outputs * op.inputs,
            .host_calls = calls_of_product};
  }

  Demand operator()(const Attention& op) const {
    const double width = op.key_dim + op.value_dim;
    const double heads = op.batch * op.heads;
    Demand demand{.kind = op.queries > 1 ? "attention.prefill" : "attention.decode",
                  .bytes = op.batch * op.kv_heads * op.keys * op.cached_bytes +
                           2 * heads * op.queries * width,
                  .flops = 2 * heads * op.queries * op.attended * width,
                  .host_calls = calls_of_attention};
    if (op.kernel == AttentionKernel::tuned) {
      if (op.queries == 1 && op.cached_bytes == width) demand.kind += "_8bit";
      return demand;
    }
    if (gpu.compute_capability >= 90 && gpu.compute_capability < 120)
      demand.flops *= older_instructions;
    if (op.kernel != AttentionKernel::efficient) return demand;
    // It takes a whole tile of queries, and never splits the keys among multiprocessors.
    const double tiles = std::ceil(op.queries / efficient_query_tile);
    const double idle = std::max(1.0, static_cast<double>(gpu.multiprocessors) / (heads * tiles));
    demand.kind = "attention.prefill";
    demand.flops *= efficient_over_flash * idle * tiles * efficient_query_tile / op.queries;
    // FP32 has no tensor cores.
    if (op.cached_bytes == 4 * width) demand.kind = "product.fp32";
    return demand;
  }

  Demand operator()(const Experts& op) const {
    using enum Arithmetic;
    const Arithmetic arithmetic = possible(op.arithmetic, gpu);
    const Arithmetic tabled = arithmetic == fp32              ? half
                              : weight_bytes(arithmetic) != 1 ? arithmetic
                              : gpu.compute_capability >= 89 && arithmetic != byte_weights
                                  ? fp8_blocks
                                  : half;
    const double weights = 3 * op.hidden * op.width;
    const double rows = op.tokens * op.per_token;
    return {
        .kind = "experts." + name_of(tabled),
        .bytes = experts_reached(op.count, op.per_token, op.tokens) * weights *
                     weight_bytes(arithmetic) +
                 rows * (4 * op.hidden + 8 * op.width),
        .flops = 2 * rows * weights * (arithmetic == fp32 ? gpu.fp16_tflops / gpu.fp32_tflops : 1),
        .host_calls = 4 * calls_of_product};
  }

  Demand operator()(const AllReduce& op) const {
    const int tabled = op.ranks <= 2 ? 2 : op.ranks <= 4 ? 4 : 8;
    return {.kind = fmt::format("all_reduce.{}.{}", op.tuned ? "tuned" : "nccl", tabled),
            .bytes = op.bytes,
            .host_calls = calls_of_collective};
  }
};

}  // namespace

Operator read_operator(const Json& json) {
  if (json.contains("pass")) return from_json_value<Pass>(json["pass"]);
  if (json.contains("matmul")) return from_json_value<Matmul>(json["matmul"]);
  if (json.contains("attention")) return from_json_value<Attention>(json["attention"]);
  if (json.contains("experts")) return from_json_value<Experts>(json["experts"]);
  return from_json_value<AllReduce>(json.value("all_reduce", Json()));
}

AttentionKernel choose_kernel(const Attention& shape, const Gpu& gpu, Dtype dtype, bool masked) {
  const bool ampere = gpu.compute_capability >= 80;
  if (ampere && dtype != Dtype::fp32 && !masked && shape.key_dim == shape.value_dim &&
      shape.key_dim <= 256)
    return AttentionKernel::flash;
  const bool grouped = shape.kv_heads < shape.heads;
  return grouped || (dtype == Dtype::bf16 && !ampere) ? AttentionKernel::math
                                                      : AttentionKernel::efficient;
}

double experts_reached(double count, double per_token, double tokens) {
  return count * (1 - std::pow(1 - per_token / count, tokens));
}

Demand demand_of(const Operator& op, const Gpu& gpu) { return std::visit(Demands{gpu}, op); }

}  // namespace memprof::ops

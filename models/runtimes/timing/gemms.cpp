// The GEMM that each way of storing weights runs.
#include <fmt/format.h>

#include "models/footprint/footprint.hpp"
#include "models/runtimes/timing/launches.hpp"

namespace memprof {
namespace {

using ops::Arithmetic;

/// Above so many rows, memprof's weight-only kernels widen the matrix and call cuBLAS.
constexpr double most_fused_rows = 16;
constexpr std::int64_t first_fp8_capability = 89;
constexpr std::int64_t first_bf16_capability = 80;

Arithmetic stored_arithmetic(const Storage& storage, const Gpu& gpu) {
  switch (storage.layout) {
    case Layout::fp8:
    case Layout::mxfp8:
      return storage.block_columns > 0 ? Arithmetic::fp8_blocks : Arithmetic::fp8;
    case Layout::compressed_bytes:
      // Where FP8 has instructions the two kinds of byte run alike, and only FP8 has tables.
      if (gpu.compute_capability >= first_fp8_capability) return Arithmetic::fp8;
      return storage.integers ? Arithmetic::int8 : Arithmetic::fp8;
    case Layout::bnb_8bit:
      return Arithmetic::int8;
    case Layout::nvfp4:
    case Layout::mxfp4:
      return Arithmetic::fp4;
    default:
      return storage.bits <= 4 ? Arithmetic::nibble_weights : Arithmetic::byte_weights;
  }
}

void add_widened(GpuClock& clock, const ModelPass& pass, ops::Matmul product, double times) {
  const double weights = product.outputs * product.inputs;
  const double narrow = product.arithmetic == Arithmetic::nibble_weights ? 0.5 : 1;
  clock.add("dequantise", ops::Pass{weights, weights * (narrow + 2)}, times);
  product.arithmetic = float_arithmetic(pass, clock.gpu());
  clock.add("linear", product, times);
}

/// It looks for outliers, quantises the rest of the input, and scales a result of 32-bit integers.
void add_llm_int8(GpuClock& clock, const ops::Matmul& product, double times) {
  const double inputs = product.rows * product.inputs;
  const double outputs = product.rows * product.outputs;
  clock.add("quantise", ops::Pass{inputs, inputs * 12}, times, 5);
  clock.add("linear", product, times);
  clock.add("dequantise", ops::Pass{outputs, outputs * 8}, times);
}

}  // namespace

/// What a server's Python does around a quantised product, beyond a plain one's work.
constexpr double calls_of_servers_kernel = 2;

Arithmetic float_arithmetic(const ModelPass& pass, const Gpu& gpu) {
  const bool emulated =
      pass.floats() == Dtype::bf16 && gpu.compute_capability < first_bf16_capability;
  return pass.floats() == Dtype::fp32 || emulated ? Arithmetic::fp32 : Arithmetic::half;
}

Arithmetic arithmetic_of(const ModelPass& pass, const LinearSpec& linear, const Gpu& gpu) {
  const Dtype dtype = pass.workload.dtype;
  if (dtype == Dtype::stored && linear.storage && pass.model.stored)
    return stored_arithmetic(*linear.storage, gpu);
  if (!kernel_format(dtype) || !linear.quantizable) return float_arithmetic(pass, gpu);
  return dtype == Dtype::int4 ? Arithmetic::nibble_weights : Arithmetic::byte_weights;
}

void add_product(GpuClock& clock, const ModelPass& pass, const LinearSpec& linear, double rows,
                 double outputs, double times) {
  const ops::Matmul product{.rows = rows,
                            .outputs = outputs,
                            .inputs = static_cast<double>(linear.columns),
                            .arithmetic = arithmetic_of(pass, linear, clock.gpu())};
  if (product.arithmetic <= Arithmetic::half) return clock.add("linear", product, times);

  const bool eager = pass.launcher != Launcher::graphs;
  const bool stored = pass.workload.dtype == Dtype::stored;
  const Layout layout = linear.storage.value_or(Storage{}).layout;
  // Transformers calls GPTQ's and AWQ's kernels about as quickly as cuBLAS.
  double calls = stored && !eager ? calls_of_servers_kernel : 0;
  if (stored && eager && product.arithmetic == Arithmetic::fp8_blocks)
    calls = ops::calls_of_fp8_blocks;
  if (stored && layout == Layout::bnb_8bit) {
    calls = ops::calls_of_bnb_8bit + ops::calls_of_bnb_outliers;
    add_llm_int8(clock, product, times);
  } else if (stored ? layout == Layout::bnb_4bit && rows > 1 : eager && rows > most_fused_rows) {
    add_widened(clock, pass, product, times);
  } else {
    clock.add("linear", product, times);
  }
  if (stored && layout == Layout::bnb_4bit) calls = ops::calls_of_bnb_4bit;
  clock.add_host_calls(times * calls);
  if (eager && linear.bias)
    clock.add("add", ops::Pass{rows * outputs, 4 * rows * outputs, true}, times);
}

std::string product_method(const ModelSpec& model, Dtype dtype, Launcher launcher) {
  if (kernel_format(dtype)) {
    return fmt::format("{} weight-only kernels",
                       launcher == Launcher::graphs ? "a serving engine's" : "memprof's");
  }
  if (dtype != Dtype::stored || !model.stored) return "";
  if (model.stored->method == "bitsandbytes") return bitsandbytes_method;
  return "kernels that read " + model.stored->name + " as it is stored";
}

}  // namespace memprof

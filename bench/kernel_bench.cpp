// Matrix-vector products in bytes of weights a second, beside the device's measured bandwidth.
//
//   kernel_bench cpu|cuda [Google Benchmark's flags]
#include <ATen/ops/_weight_int8pack_mm.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/linear.h>
#include <benchmark/benchmark.h>
#include <c10/core/InferenceMode.h>

#include <functional>

#include "kernels/kernels.hpp"
#include "models/engine/stopwatch.hpp"

namespace memprof {
namespace {

using kernels::Format;
using kernels::GpuKernel;

// 512 MiB as INT8: far larger than any cache.
constexpr std::int64_t rows = 131072;
constexpr std::int64_t columns = 4096;

struct Case {
  std::int64_t bytes;
  std::function<void()> run;
};

at::Tensor filled(at::IntArrayRef shape, c10::Device device, at::ScalarType type) {
  return at::empty(shape, at::TensorOptions(device).dtype(type)).fill_(1);
}

Case bandwidth(c10::Device device) {
  const at::Tensor buffer = filled({rows * columns}, device, at::kByte);
  return {.bytes = kernels::stream_memory(buffer), .run = [=] { kernels::stream_memory(buffer); }};
}

Case ours(c10::Device device, Format format, std::int64_t batch, GpuKernel kernel) {
  const auto w = kernels::QuantizedWeight::empty(format, rows, columns, device);
  w.values.fill_(1);
  w.scales.fill_(1e-3);
  const at::Tensor x = filled({batch, columns}, device, at::kHalf);
  const at::Tensor y = filled({batch, rows}, device, at::kHalf);
  return {.bytes = static_cast<std::int64_t>(w.values.nbytes() + w.scales.nbytes()),
          .run = [=] { kernels::quantized_matmul(x, w.matrix(), y, kernel); }};
}

Case aten_int8(c10::Device device, at::ScalarType type) {
  const at::Tensor w = filled({rows, columns}, device, at::kChar);
  const at::Tensor x = filled({1, columns}, device, type);
  const at::Tensor scales = filled({rows}, device, type);
  return {.bytes = w.numel(), .run = [=] { at::_weight_int8pack_mm(x, w, scales); }};
}

Case aten_fp16(c10::Device device) {
  const at::Tensor w = filled({rows, columns}, device, at::kHalf);
  const at::Tensor x = filled({1, columns}, device, at::kHalf);
  return {.bytes = 2 * w.numel(), .run = [=] { at::linear(x, w); }};
}

void add(const std::string& name, c10::Device device, const std::function<Case()>& make) {
  benchmark::RegisterBenchmark(name.c_str(),
                               [=](benchmark::State& state) {
                                 const Case one = make();
                                 one.run();
                                 while (state.KeepRunning())
                                   state.SetIterationTime(runner::time_ms(device, one.run) / 1e3);
                                 state.SetBytesProcessed(state.iterations() * one.bytes);
                               })
      ->UseManualTime()
      ->Iterations(5);
}

}  // namespace
}  // namespace memprof

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  using namespace memprof;
  benchmark::Initialize(&argc, argv);
  const c10::InferenceMode inference;
  const c10::Device device(argc > 1 ? argv[1] : "cpu");
  add("bandwidth", device, [=] { return bandwidth(device); });
  for (const GpuKernel kernel : {GpuKernel::released, GpuKernel::candidate}) {
    if (kernel == GpuKernel::candidate && device.is_cpu()) break;
    const std::string name = kernel == GpuKernel::released ? "memprof" : "candidate";
    add(name + " int8", device, [=] { return ours(device, Format::int8, 1, kernel); });
    add(name + " int4", device, [=] { return ours(device, Format::int4, 1, kernel); });
    add(name + " int8, batch 16", device, [=] { return ours(device, Format::int8, 16, kernel); });
  }
  add("ATen int8, fp16 input", device, [=] { return aten_int8(device, at::kHalf); });
  add("ATen int8, bf16 input", device, [=] { return aten_int8(device, at::kBFloat16); });
  add(device.is_cuda() ? "cuBLAS fp16" : "ATen fp16", device, [=] { return aten_fp16(device); });
  benchmark::RunSpecifiedBenchmarks();
  return 0;
}

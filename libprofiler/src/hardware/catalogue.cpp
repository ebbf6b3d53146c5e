#include "hardware/catalogue.hpp"

#include "base/json_fields.hpp"
#include "profile/runs.hpp"

namespace memprof {

template <class Fields>
void describe(Fields& f, Gpu& gpu) {
  f.required("key", gpu.key);
  f.required("name", gpu.name);
  f.required("compute_capability", gpu.compute_capability);
  f.required("multiprocessors", gpu.multiprocessors);
  f.required("capacity_bytes", gpu.capacity_bytes);
  f.required("outside_allocator_bytes", gpu.outside_allocator_bytes);
  f.required("bandwidth_gb_per_s", gpu.bandwidth_gb_per_s);
  f.required("fp16_tflops", gpu.fp16_tflops);
  f.required("fp32_tflops", gpu.fp32_tflops);
  f.required("sources", gpu.sources);
}

const std::vector<Gpu>& gpu_catalogue() {
  // Never destroyed: a Profiler that is a global finishes while the program exits.
  static const auto* const catalogue = [] {
    const Json data = parse_json(
#include "embedded/gpus.json.inc"
    );
    auto gpus = from_json_value<std::vector<Gpu>>(data["gpus"]);
    for (Gpu& gpu : gpus) {
      for (auto& [field, source] : gpu.sources) source = data["sources"].at(source);
    }
    return new std::vector<Gpu>(std::move(gpus));
  }();
  return *catalogue;
}

const Gpu& find_gpu(std::string_view key) {
  std::vector<std::string> keys;
  for (const Gpu& gpu : gpu_catalogue()) {
    if (gpu.key == lower_case(trimmed(key))) return gpu;
    keys.push_back(gpu.key);
  }
  throw InputError(unknown_name("GPU", key, keys) + " (memprof list gpus)");
}

OrderedJson catalogue_entry(const Gpu& gpu) { return to_json_value(gpu); }

Ceilings catalogue_ceilings(const Gpu& gpu, Dtype dtype) {
  const Dtype arithmetic = activation_dtype(dtype);
  const bool tensor_cores =
      arithmetic == Dtype::fp16 || (arithmetic == Dtype::bf16 && gpu.compute_capability >= 80);
  return {.source = TimeSource::estimated,
          .bytes_per_s = gpu.bandwidth_gb_per_s * 1e9,
          .flops_per_s = (tensor_cores ? gpu.fp16_tflops : gpu.fp32_tflops) * 1e12};
}

}  // namespace memprof

#include "hardware/catalogue.hpp"

#include "base/json_fields.hpp"
#include "base/regex.hpp"
#include "base/units.hpp"
#include "profile/runs.hpp"

namespace memprof {

void describe(auto& f, Gpu& gpu) {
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
  f.if_set("aliases", gpu.aliases);
  f.always("usual", gpu.is_usual);
  f.always("shares_host_memory", gpu.shares_host_memory);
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

std::vector<std::string> usual_gpu_keys() {
  std::vector<std::string> keys;
  for (const Gpu& gpu : gpu_catalogue()) {
    if (gpu.is_usual) keys.push_back(gpu.key);
  }
  return keys;
}

namespace {

/// What tells one card from another, however its name is typed: "RTX 4090" is "4090".
std::string essence(std::string_view name) {
  static const std::regex rest("nvidia|geforce|tesla|rtx|sxm[45]?|hbm3e?|gddr[5-7]x?|[^a-z0-9]");
  constexpr std::size_t longest = 100;
  return std::regex_replace(lower_case(name.substr(0, longest)), rest, "");
}

/// Each card by its essences. Of two that share one, the key wins, and then the usual card.
std::map<std::string, const Gpu*> index_of_names() {
  // A card gives CUDA a little less than the size that it is sold with.
  constexpr std::array sold_gb = {6,  8,  10, 11, 12, 16,  20,  24, 32,
                                  40, 48, 80, 94, 96, 128, 141, 192};
  std::map<std::string, const Gpu*> index;
  for (const Gpu& gpu : gpu_catalogue()) index[essence(gpu.key)] = &gpu;
  for (const bool usual : {true, false}) {
    for (const Gpu& gpu : gpu_catalogue()) {
      if (gpu.is_usual != usual) continue;
      const auto* sold = std::ranges::upper_bound(sold_gb, gpu.capacity_bytes / gib);
      std::vector<std::string> names = gpu.aliases;
      names.insert(names.end(), {gpu.key, gpu.name});
      for (const std::string& name : names) {
        const std::string bare = essence(name);
        index.emplace(bare, &gpu);
        if (sold != sold_gb.end()) index.emplace(fmt::format("{}{}gb", bare, *sold), &gpu);
      }
    }
  }
  return index;
}

}  // namespace

const Gpu* look_up_gpu(std::string_view name) {
  static const auto* const index = new auto(index_of_names());
  // Shops also write 12G.
  for (const char* ending : {"", "b"}) {
    if (const auto found = index->find(essence(name) + ending); found != index->end())
      return found->second;
  }
  return nullptr;
}

const Gpu& find_gpu(std::string_view name) {
  if (const Gpu* gpu = look_up_gpu(name)) return *gpu;
  const auto refuse_if = [&](const char* pattern, const char* reason) {
    if (std::regex_search(essence(name), std::regex(pattern)))
      throw InputError(fmt::format("the GPU {} is not supported: {}", in_quotes(name), reason));
  };
  refuse_if(
      "^g?v100",
      "CUDA 13 dropped it, so it takes GGUF models alone; for those, write v100-16gb or v100-32gb");
  refuse_if("^(k80|m[46]0|gtx9)",
            "CUDA 13 dropped it, and for GGUF models memprof starts with Pascal");
  refuse_if("^(amd|radeon|instinct|mi[0-9]|rx[0-9]|intel|arc|gaudi|apple|tpu|ascend)",
            "the virtual GPU stands in for CUDA, and so for NVIDIA's cards alone");
  std::vector<std::string> keys;
  for (const Gpu& gpu : gpu_catalogue()) keys.push_back(gpu.key);
  throw InputError(unknown_name("GPU", name, keys) +
                   " (memprof list gpus; --gpu-memory gives a card another size, and --gpu "
                   "FILE.json describes any other)");
}

std::optional<std::string> resized_note(const std::string& key, std::int64_t capacity_bytes) {
  const Gpu* gpu = look_up_gpu(key);
  if (gpu == nullptr || gpu->capacity_bytes == capacity_bytes) return std::nullopt;
  return fmt::format(
      "This assumes the kernels and speed of the {}, with only its memory changed; --gpu names "
      "another card.",
      gpu->name);
}

OrderedJson catalogue_entry(const Gpu& gpu) { return to_json_value(gpu); }

Ceilings catalogue_ceilings(const Gpu& gpu, Dtype dtype, Product product) {
  const Dtype arithmetic = activation_dtype(dtype);
  const bool tensor_cores =
      arithmetic == Dtype::fp16 || (arithmetic == Dtype::bf16 && gpu.compute_capability >= 80);
  const std::int64_t capability = gpu.compute_capability;
  double speedup = 1;
  if (product == Product::int8 || (product != Product::floats && capability >= 89)) speedup = 2;
  if (product == Product::fp4 && capability >= 100) speedup = 4;
  // A GeForce's 16-bit rate is halved by summing in FP32, and its narrow rates need not be.
  if (speedup > 1 && gpu.name.find("GeForce") != std::string::npos) speedup *= 2;
  const double tflops = tensor_cores || speedup > 1 ? speedup * gpu.fp16_tflops : gpu.fp32_tflops;
  return {.source = TimeSource::estimated,
          .bytes_per_s = gpu.bandwidth_gb_per_s * 1e9,
          .flops_per_s = tflops * 1e12};
}

}  // namespace memprof

#include "models/runtimes/timing/transformers_formats.hpp"

#include "models/runtimes/runtime.hpp"

namespace memprof {
namespace {

/// FineGrainedFP8HfQuantizer.validate_environment.
constexpr std::int64_t first_fine_grained_fp8 = 89;
constexpr std::int64_t fp8_block = 128;
constexpr std::int64_t bnb_block = 64;

}  // namespace

std::string why_expanded(const ModelSpec& model, const Workload& workload,
                         std::int64_t capability) {
  if (workload.dtype != Dtype::stored || !model.stored ||
      !style_of(workload.options).expands_stored_weights)
    return "";
  const std::string& method = model.stored->method;
  if ((method == "fp8" || method == "mxfp8") && capability < first_fine_grained_fp8)
    return "its FP8 kernels need compute capability 8.9";
  // ModelCompressor.add_decompress_hook.
  if (method == "compressed-tensors")
    return "compressed-tensors does that at the first forward pass";
  // AutoHfQuantizer.supports_quant_method.
  return method == "modelopt" ? "it has no kernels for ModelOpt's formats" : "";
}

Workload as_loaded(const ModelSpec& model, Workload workload, std::int64_t capability) {
  if (!why_expanded(model, workload, capability).empty())
    workload.dtype = float_dtype(model, workload.dtype);
  return workload;
}

std::optional<ModelSpec> with_usual_setting(const ModelSpec& model, Dtype dtype,
                                            std::int64_t capability) {
  StoredFormat format{.method = "bitsandbytes"};
  Storage storage;
  if (dtype == Dtype::int8 && !has_experts(model)) {
    format.name = "load_in_8bit=True";
    storage = {.layout = Layout::bnb_8bit};
  } else if (dtype == Dtype::int4 && !has_experts(model)) {
    format.name = "load_in_4bit=True";
    storage = {.layout = Layout::bnb_4bit, .bits = 4, .block_columns = bnb_block};
  } else if (dtype == Dtype::fp8 && capability >= first_fine_grained_fp8) {
    format = {.method = "fp8", .name = "FineGrainedFP8Config"};
    storage = {.layout = Layout::fp8, .block_rows = fp8_block, .block_columns = fp8_block};
  } else {
    return std::nullopt;
  }
  ModelSpec quantised = model;
  quantised.stored = format;
  store_layers_as(quantised, storage);
  return quantised;
}

}  // namespace memprof

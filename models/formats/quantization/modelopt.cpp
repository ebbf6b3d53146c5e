#include "models/formats/quantization/modelopt.hpp"

namespace memprof::quantization {
namespace {

constexpr std::size_t most_listed_modules = 1 << 17;

Storage read_algorithm(const Options& o) {
  if (o["quant_algo"].is_null()) o.refuse("quant_algo");
  const std::string name =
      o.choice("quant_algo", "fp8 fp8_per_channel_per_token fp8_pb_wo mxfp8 nvfp4 w4a16_nvfp4");
  if (name == "fp8") return {.layout = Layout::fp8, .input_scale = true};
  if (name == "fp8_per_channel_per_token") return {.layout = Layout::fp8, .block_rows = 1};
  if (name == "fp8_pb_wo") return {.layout = Layout::fp8, .block_rows = 128, .block_columns = 128};
  if (name == "mxfp8") return {.layout = Layout::mxfp8, .block_rows = 1, .block_columns = 32};
  return {.layout = Layout::nvfp4,
          .bits = 4,
          .block_rows = 1,
          .block_columns = o["group_size"].is_null() ? 16 : o.group_size(),
          .input_scale = name == "nvfp4"};
}

}  // namespace

std::string with_first_expert(std::string name) {
  constexpr std::string_view mark = "experts.";
  const std::size_t at = name.rfind(mark);
  if (at == std::string::npos) return name;
  const std::size_t start = at + mark.size();
  const std::size_t digits =
      std::min(name.find_first_not_of("0123456789", start), name.size()) - start;
  return digits > 0 ? name.replace(start, digits, "0") : name;
}

bool has_fp8_cache(const Options& o, const char* key) {
  if (o[key].is_null()) return false;
  if (o[key].is_string()) return o.choice(key, "fp8 none") == "fp8";
  const Options cache = o.under(key);
  cache.choice("type", "float");
  return cache.bits("num_bits", {8}) == 8;
}

void read_listed_modules(const Options& o, Scheme& scheme) {
  const Options modules = o.under("quantized_layers");
  if (!modules.json.is_object() || modules.json.size() > most_listed_modules)
    o.refuse("quantized_layers");
  for (const auto& module : modules.json.items()) {
    const Storage storage = read_algorithm(modules.under(module.key()));
    if (scheme.listed.emplace(with_first_expert(module.key()), storage).first->second != storage)
      refuse_unsupported(
          "a quantization_config that stores one layer's experts in different formats");
  }
}

void read_modelopt(const Options& o, Scheme& scheme) {
  // config_groups says again what quant_algo and quantized_layers do.
  o.allow(
      "quant_algo quantized_layers group_size exclude_modules ignore kv_cache_quant_algo "
      "kv_cache_scheme config_groups producer");
  scheme.format.fp8_cache =
      has_fp8_cache(o, "kv_cache_quant_algo") || has_fp8_cache(o, "kv_cache_scheme");
  if (o["quant_algo"] == "MIXED_PRECISION") {
    read_listed_modules(o, scheme);
    scheme.format.name = "ModelOpt's mixed precision";
    scheme.reaches_head = true;
    return;
  }
  scheme.others = read_algorithm(o);
  scheme.format.kind = o["quant_algo"].get<std::string>();
  scheme.format.name = "ModelOpt's " + scheme.format.kind;
  o.skip("exclude_modules", PatternKind::glob, scheme);
  o.skip("ignore", PatternKind::glob, scheme);
}

}  // namespace memprof::quantization

#include "models/formats/quantization/quantization_schemes.hpp"

#include "models/formats/quantization/auto_round.hpp"
#include "models/formats/quantization/modelopt.hpp"

namespace memprof {
namespace {

using namespace quantization;

std::string in_groups(const std::string& method, const Storage& s) {
  if (s.block_columns == 0) return fmt::format("{}-bit {} with a scale a row", s.bits, method);
  return fmt::format("{}-bit {} in groups of {}", s.bits, method, s.block_columns);
}

void read_fp8(const Options& o, Scheme& scheme) {
  o.allow(
      "activation_scheme fmt scale_fmt weight_block_size modules_to_not_convert ignored_layers "
      "weight_per_tensor act_per_tensor expert_dtype "
      // ModelOpt adds these when it converts only the experts of such a checkpoint.
      "quantized_layers quant_algo moe_quant_algo config_groups group_size ignore producer");
  o.choice("fmt", "e4m3 float8_e4m3fn");
  if (!o["quant_algo"].is_null()) o.choice("quant_algo", "mixed_precision");
  o.choice("scale_fmt", "float ue8m0");
  Storage storage{.layout = Layout::fp8,
                  .input_scale = o.choice("activation_scheme", "dynamic static") == "static"};
  scheme.format.kind = "FP8";
  scheme.format.name = "FP8 with a scale a tensor";
  if (!o["weight_block_size"].is_null()) {
    if (o.flag("weight_per_tensor")) o.refuse("weight_per_tensor");
    o.read_block("weight_block_size", storage);
    scheme.format.name =
        fmt::format("FP8 in blocks of {} x {}", storage.block_rows, storage.block_columns);
  }
  o.skip("modules_to_not_convert", PatternKind::path, scheme);
  o.skip("ignored_layers", PatternKind::path, scheme);
  scheme.others = storage;
  if (!o["quantized_layers"].is_null()) {
    read_listed_modules(o, scheme);
    scheme.format.name += ", with experts from ModelOpt";
  } else if (o.choice("expert_dtype", "fp8 fp4") == "fp4") {
    scheme.groups.push_back({{module_pattern("experts", PatternKind::path)}, mxfp4_storage});
    scheme.format.name += ", with experts in MXFP4";
  }
}

void read_fbgemm(const Options& o, Scheme& scheme) {
  o.allow("activation_scale_ub modules_to_not_convert");
  scheme.format.kind = "FP8";
  scheme.format.name = "FP8 with a scale a row";
  o.skip("modules_to_not_convert", PatternKind::path, scheme);
  scheme.others = {.layout = Layout::fp8, .block_rows = 1, .input_scale = true};
}

void read_gptq(const Options& o, Scheme& scheme) {
  o.allow(
      "bits group_size checkpoint_format format pack_dtype lm_head dynamic "
      "modules_in_block_to_quantize desc_act "
      // The rest choose the values or the kernel, and leave the tensors as they are.
      "sym act_group_aware static_groups true_sequential damp_percent damp_auto_increment "
      "meta method backend dataset tokenizer batch_size pad_token_id model_seqlen max_input_length "
      "cache_block_outputs block_name_to_quantize module_name_preceding_first_block use_cuda_fp16 "
      "use_exllama disable_exllama exllama_config model_name_or_path model_file_base_name");
  o.choice("checkpoint_format", "gptq gptq_v2");
  o.choice("format", "gptq gptq_v2");
  o.choice("pack_dtype", "int32");
  const Storage storage{.layout = Layout::gptq,
                        .bits = o.bits("bits", {2, 3, 4, 8}),
                        .block_rows = 1,
                        .block_columns = o.group_size(),
                        .zero_points = !o.flag("sym", true),
                        .group_index = o.flag("desc_act")};
  scheme.format.kind = "GPTQ";
  scheme.format.name = in_groups(scheme.format.kind, storage);
  scheme.reaches_head = o.flag("lm_head");
  const Options dynamic = o.under("dynamic");
  if (dynamic.json.size() > most_patterns) o.refuse("dynamic");
  for (const auto& rule : dynamic.json.items()) {
    // "-:" leaves modules out. Other rules change their bits, in an order that JSON does not keep.
    if (rule.key().starts_with("-:")) {
      scheme.skipped.push_back(module_pattern(rule.key().substr(2), PatternKind::regex));
    } else if (!rule.value().empty()) {
      dynamic.refuse(rule.key());
    }
  }
  const char* key = "modules_in_block_to_quantize";
  if (o[key].is_null()) {
    scheme.others = storage;
    return;
  }
  Scheme::Group& group = scheme.groups.emplace_back(Scheme::Group{.storage = storage});
  for (const auto& list :
       from_json_value<std::vector<std::vector<std::string>>>(o[key], o.name(key))) {
    if (group.targets.size() + list.size() > most_patterns) o.refuse(key);
    for (const std::string& text : list) {
      group.targets.push_back(module_pattern(text, PatternKind::path));
      // Such lists name every expert in turn.
      group.targets.back().picks_experts = false;
    }
  }
}

void read_awq(const Options& o, Scheme& scheme) {
  o.allow(
      "bits group_size zero_point version format backend modules_to_not_convert "
      "fuse_max_seq_len exllama_config");
  o.choice("version", "gemm");
  o.choice("format", "gemm");
  o.choice("backend", "autoawq auto");
  if (!o.flag("zero_point", true)) o.refuse("zero_point");
  const Storage storage{.layout = Layout::awq,
                        .bits = o["bits"].is_null() ? 4 : o.bits("bits", {4}),
                        .block_rows = 1,
                        .block_columns = o.group_size()};
  scheme.format.kind = "AWQ";
  scheme.format.name = in_groups(scheme.format.kind, storage);
  // Its kernels take nothing else.
  scheme.format.activations = Dtype::fp16;
  o.skip("modules_to_not_convert", PatternKind::substring, scheme);
  scheme.others = storage;
}

void read_bitsandbytes(const Options& o, Scheme& scheme) {
  o.allow(
      "load_in_4bit _load_in_4bit load_in_8bit _load_in_8bit llm_int8_threshold "
      "llm_int8_skip_modules llm_int8_enable_fp32_cpu_offload bnb_4bit_compute_dtype "
      "bnb_4bit_quant_type bnb_4bit_use_double_quant bnb_4bit_quant_storage");
  const bool four = o.flag("load_in_4bit", o.flag("_load_in_4bit"));
  if (four == o.flag("load_in_8bit", o.flag("_load_in_8bit"))) {
    throw InputError("quantization_config must set one of load_in_4bit and load_in_8bit");
  }
  scheme.format.kind = four ? "4-bit" : "8-bit";
  scheme.format.name = "8-bit bitsandbytes";
  scheme.others = {.layout = Layout::bnb_8bit};
  if (four) {
    scheme.format.name = "bitsandbytes " + o.choice("bnb_4bit_quant_type", "fp4 nf4");
    scheme.others = {.layout = Layout::bnb_4bit,
                     .bits = 4,
                     .block_columns = 64,
                     .nested = o.flag("bnb_4bit_use_double_quant")};
  }
  // A list of its own replaces Transformers' default, which is the head.
  scheme.reaches_head = !o["llm_int8_skip_modules"].is_null();
  o.skip("llm_int8_skip_modules", PatternKind::path, scheme);
}

void read_mxfp4(const Options& o, Scheme& scheme) {
  o.allow("modules_to_not_convert");
  scheme.format.kind = scheme.format.name = "MXFP4";
  scheme.experts_only = true;
  o.skip("modules_to_not_convert", PatternKind::path, scheme);
  scheme.others = mxfp4_storage;
}

constexpr const char* compressed_formats =
    "dense float-quantized int-quantized naive-quantized pack-quantized nvfp4-pack-quantized "
    "mxfp4-pack-quantized mixed-precision";
constexpr const char* compressed_arguments =
    "num_bits type symmetric strategy group_size block_structure dynamic actorder observer "
    "observer_kwargs scale_dtype zp_dtype";

Storage read_compressed_weights(const Options& w, const std::string& format) {
  w.allow(compressed_arguments);
  if (w.flag("dynamic")) w.refuse("dynamic");
  const bool symmetric = w.flag("symmetric", true);
  if (format.find("fp4") != std::string::npos) {
    Storage storage = mxfp4_storage;
    if (format.starts_with("nv")) {
      storage.layout = Layout::nvfp4;
      storage.block_columns = 16;
    }
    w.bits("num_bits", {4});
    w.choice("scale_dtype", "torch.float8_e4m3fn torch.uint8");
    if (w.group_size() != storage.block_columns) w.refuse("group_size");
    if (!symmetric) w.refuse("symmetric");
    return storage;
  }
  if (!w["scale_dtype"].is_null()) w.refuse("scale_dtype");
  w.choice("zp_dtype", "torch.int8 torch.float8_e4m3fn");
  const bool packed = format == "pack-quantized";
  Storage storage{.layout = packed ? Layout::compressed_packed : Layout::compressed_bytes,
                  .bits = w["num_bits"].is_null() ? 8 : w.bits("num_bits", {2, 4, 8}),
                  .zero_points = !symmetric,
                  .group_index = w["actorder"] == "group" || w["actorder"] == "dynamic" ||
                                 w["actorder"] == true,
                  .integers = format == "int-quantized"};
  if (w["strategy"].is_null()) w.refuse("strategy");
  const std::string strategy = w.choice("strategy", "tensor channel group block");
  if (strategy == "channel" || strategy == "group") storage.block_rows = 1;
  if (strategy == "group") storage.block_columns = w.group_size();
  if (strategy == "block") w.read_block("block_structure", storage);
  return storage;
}

Storage read_compressed_group(const Options& group, const Options& whole) {
  group.allow("targets weights input_activations format");
  const Options& owner = group["format"].is_null() ? whole : group;
  const std::string format = owner.choice("format", compressed_formats);
  if (format == "dense" || format == "mixed-precision") owner.refuse("format");
  Storage storage = read_compressed_weights(group.under("weights"), format);
  const Options inputs = group.under("input_activations");
  if (inputs.json.is_null()) return storage;
  inputs.allow(compressed_arguments);
  if (inputs["dynamic"] == true) return storage;
  inputs.choice("strategy", storage.layout == Layout::nvfp4 ? "tensor_group" : "tensor");
  if (storage.layout == Layout::mxfp4) inputs.refuse("dynamic");
  storage.input_scale = true;
  storage.input_zero_point = !inputs.flag("symmetric", true);
  return storage;
}

ModulePattern compressed_pattern(const std::string& text) {
  return text.starts_with("re:") ? module_pattern(text.substr(3), PatternKind::regex)
                                 : module_pattern(text, PatternKind::whole_name);
}

void read_compressed_tensors(const Options& o, Scheme& scheme) {
  o.allow(
      "config_groups format ignore quantization_status global_compression_ratio version "
      "run_compressed sparsity_config kv_cache_scheme");
  scheme.format.fp8_cache = has_fp8_cache(o, "kv_cache_scheme");
  // Zeros that are stored like any other weight change nothing.
  o.under("sparsity_config").choice("format", "dense");
  scheme.format.name =
      fmt::format("compressed-tensors ({})", o.choice("format", compressed_formats));
  scheme.reaches_head = true;
  for (const std::string& text : o.texts("ignore")) {
    scheme.skipped.push_back(compressed_pattern(text));
  }
  const Options groups = o.under("config_groups");
  if (!groups.json.is_object() || groups.json.size() > 64) o.refuse("config_groups");
  // Where targets overlap, the library takes exact names first, and then patterns in their order.
  std::map<std::pair<bool, std::string>, Storage> targets;
  for (const auto& item : groups.json.items()) {
    const Options group = groups.under(item.key());
    const Storage storage = read_compressed_group(group, o);
    for (const std::string& text : group.texts("targets")) {
      if (text == "Linear") {
        scheme.others = storage;
      } else if (!text.empty() && text[0] >= 'A' && text[0] <= 'Z') {
        // Another class, such as Embedding.
        group.refuse("targets");
      } else {
        targets[{text.starts_with("re:"), text}] = storage;
      }
    }
  }
  for (const auto& [target, storage] : targets) {
    scheme.groups.push_back({.targets = {compressed_pattern(target.second)}, .storage = storage});
  }
}

}  // namespace

std::optional<Storage> Scheme::storage_of(const std::vector<std::string>& names,
                                          bool is_linear) const {
  for (const std::string& name :
       listed.empty() || !is_linear ? std::vector<std::string>() : names) {
    const std::string first = with_first_expert(name);
    for (std::size_t end = first.size(); end != std::string::npos && end > 0;
         end = first.rfind('.', end - 1)) {
      if (const auto found = listed.find(first.substr(0, end)); found != listed.end())
        return found->second;
    }
  }
  const auto named_by = [&](const std::vector<ModulePattern>& patterns) {
    return std::ranges::any_of(patterns, [&](const ModulePattern& pattern) {
      return std::ranges::any_of(names, std::cref(pattern.matches));
    });
  };
  if (named_by(skipped)) return std::nullopt;
  for (const Group& group : groups) {
    if (named_by(group.targets)) return group.storage;
  }
  return is_linear ? others : std::nullopt;
}

bool Scheme::picks_experts() const {
  const auto any = [](const std::vector<ModulePattern>& patterns) {
    return std::ranges::any_of(patterns, &ModulePattern::picks_experts);
  };
  return any(skipped) ||
         std::ranges::any_of(groups, [&](const Group& group) { return any(group.targets); });
}

Scheme read_scheme(const Json& quantization, std::optional<Dtype> dtype) {
  static const std::map<std::string, void (*)(const Options&, Scheme&)> readers = {
      {"auto-round", read_auto_round},
      {"awq", read_awq},
      {"bitsandbytes", read_bitsandbytes},
      {"compressed-tensors", read_compressed_tensors},
      {"fbgemm_fp8", read_fbgemm},
      {"fp8", read_fp8},
      {"gptq", read_gptq},
      {"modelopt", read_modelopt},
      {"mxfp4", read_mxfp4}};
  const Options options{.json = quantization, .path = "quantization_config"};
  // Early bitsandbytes checkpoints name no method.
  const bool unnamed = options["quant_method"].is_null() &&
                       (options["load_in_4bit"] == true || options["load_in_8bit"] == true);
  Json method = unnamed ? Json("bitsandbytes") : options["quant_method"];
  // Nor do ModelOpt's.
  if (method.is_null() && !options["quant_algo"].is_null()) method = "modelopt";
  const auto reader = readers.find(method.is_string() ? lower_case(method.get<std::string>()) : "");
  if (reader == readers.end()) {
    std::vector<std::string> known;
    known.reserve(readers.size());
    for (const auto& [name, read] : readers) known.push_back(name);
    refuse_unsupported("quantization_config's quant_method " + excerpt(method), known);
  }
  Scheme scheme{.format = {.method = reader->first,
                           .activations = dtype.value_or(reader->first == "mxfp4" ? Dtype::bf16
                                                                                  : Dtype::fp16)}};
  reader->second(options, scheme);
  return scheme;
}

}  // namespace memprof

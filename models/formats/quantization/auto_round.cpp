#include "models/formats/quantization/auto_round.hpp"

namespace memprof::quantization {
namespace {

/// A module with so many bits, or more, is left as it is.
constexpr std::int64_t unquantised_bits = 16;

bool is_unquantised(const Json& bits) { return bits.is_number() && bits >= unquantised_bits; }

/// `storage`, with what those settings change.
Storage with_settings(const Options& o, Storage storage) {
  o.choice("data_type", "int");
  if (!o["act_bits"].is_null() && !is_unquantised(o["act_bits"])) o.refuse("act_bits");
  if (!o["bits"].is_null()) storage.bits = o.bits("bits", {2, 3, 4, 8});
  if (!o["group_size"].is_null()) storage.block_columns = o.group_size();
  storage.zero_points = !o.flag("sym", !storage.zero_points);
  return storage;
}

/// A name, or a regular expression that is searched for.
ModulePattern named_module(const std::string& text) {
  const bool plain = text.find_first_of("*+?^$()[]{}|\\") == std::string::npos;
  return plain ? module_pattern(text, PatternKind::path)
               : module_pattern(".*(?:" + text + ")", PatternKind::regex);
}

}  // namespace

// As vLLM's INCConfigParser. The keys that are not read here say how it was tuned.
void read_auto_round(const Options& o, Scheme& scheme) {
  const std::string packing = o.choice(
      "packing_format", "auto_round:auto_gptq auto_round:gptqmodel auto_round auto_round:auto_awq");
  const Storage usual =
      with_settings(o, {.layout = packing.ends_with("awq") ? Layout::awq : Layout::gptq,
                        .bits = o.bits("bits", {2, 3, 4, 8}),
                        .block_rows = 1,
                        .block_columns = o.group_size()});
  scheme.format.kind = "AutoRound";
  scheme.format.name = fmt::format("{}-bit AutoRound", usual.bits);

  const Options modules = o.under("extra_config");
  if (!modules.json.is_null() && (!modules.json.is_object() || modules.json.size() > most_patterns))
    o.refuse("extra_config");
  for (const auto& item : modules.json.items()) {
    const Options module = modules.under(item.key());
    if (is_unquantised(module["bits"])) {
      scheme.skipped.push_back(named_module(item.key()));
      continue;
    }
    scheme.groups.push_back({{named_module(item.key())}, with_settings(module, usual)});
    if (item.key().ends_with(head_module)) scheme.reaches_head = true;
  }

  const char* key =
      o["block_name_to_quantize"].is_null() ? "to_quant_block_names" : "block_name_to_quantize";
  const std::vector<std::string> blocks =
      o[key].is_string() ? split_at(o[key].get<std::string>(), ',') : o.texts(key);
  if (blocks.size() > most_patterns) o.refuse(key);
  if (blocks.empty()) scheme.others = usual;
  for (const std::string& block : blocks) scheme.groups.push_back({{named_module(block)}, usual});
}

}  // namespace memprof::quantization

#include "models/formats/source.hpp"

#include "base/files.hpp"
#include "base/json_fields.hpp"
#include "base/units.hpp"
#include "models/formats/checkpoint.hpp"
#include "models/formats/config.hpp"

namespace memprof {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t largest_side_file_bytes = 32 * mib;

[[noreturn]] void refuse_unknown(const std::string& model) {
  if (model.find('/') != std::string::npos || model.ends_with(".json")) {
    throw InputError(fmt::format("there is no file or folder {}", in_quotes(model)));
  }
  std::vector<std::string> keys;
  for (const Preset& preset : presets()) keys.push_back(preset.key);
  throw InputError(unknown_name("model", model, keys) + " (memprof list models)");
}

std::string size_as_lower_bound(const fs::path& folder) {
  if (!has_safetensors(folder)) return "";
  try {
    return fmt::format(
        ". Its safetensors hold {}: a lower bound on its memory as stored, with no KV cache or "
        "activations",
        format_size(Checkpoint(folder).total_bytes()));
  } catch (const InputError&) {
    return "";
  }
}

/// As a quantization_config would have it.
Json read_side_file(const fs::path& file) {
  Json side = parse_json(read_text(file, largest_side_file_bytes));
  if (!side.is_object()) throw InputError("it must be a JSON object");
  if (file.filename() == "hf_quant_config.json") {
    side = member(side, "quantization");
    if (!side.is_object()) throw InputError("it has no quantization object");
    // Then at most the cache is quantised.
    if (side.contains("quant_algo") && side["quant_algo"].is_null()) return nullptr;
    side["quant_method"] = "modelopt";
  }
  // AutoAWQ's first names.
  for (const auto& [old_key, key] : {std::pair("w_bit", "bits"), {"q_group_size", "group_size"}}) {
    if (!side.contains(old_key)) continue;
    side[key] = side[old_key];
    side.erase(old_key);
  }
  side.emplace("quant_method", file.filename() == "quant_config.json" ? "awq" : "gptq");
  return side;
}

void add_side_file(const fs::path& folder, ModelSource& source) {
  for (const char* name : side_files) {
    if (std::error_code error; !fs::exists(folder / name, error)) continue;
    Json config = parse_json(source.config);
    if (!config.is_object() || !quantization_of(config).is_null()) return;
    try {
      config["quantization_config"] = read_side_file(folder / name);
    } catch (const InputError& error) {
      throw InputError(fmt::format("{} beside it: {}", name, error.what()));
    }
    source.config = config.dump();
  }
}

void read_spec(const fs::path& file, ModelSource& source) {
  const std::string label = in_quotes(file.string());
  const fs::path folder = fs::absolute(file).parent_path();
  const bool own_folder = file.filename() == "config.json";
  try {
    if (own_folder) add_side_file(folder, source);
    try {
      source.spec = parse_config(source.config);
    } catch (const UnsupportedModel& error) {
      source.spec = parse_outline(source.config);
      source.unsupported = error;
      if (own_folder) source.lower_bound = size_as_lower_bound(folder);
    }
  } catch (const UnsupportedModel& error) {
    throw UnsupportedModel(
        fmt::format("{}: {}; profile your own program instead, as in `memprof exec --gpu t4 -- "
                    "python infer.py`{}",
                    label, error.what(), own_folder ? size_as_lower_bound(folder) : ""));
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: {}", label, error.what()));
  }
}

void check_weights(const fs::path& folder, ModelSource& source) {
  const Checkpoint checkpoint(folder);
  ModelSpec& spec = source.spec;
  if (!spec.head && checkpoint.has_own_head(spec.embedding.parts[0] + ".weight")) {
    Json config = parse_json(source.config);
    config["tie_word_embeddings"] = false;
    source.config = config.dump();
    spec = parse_config(source.config);
    spec.notes.emplace_back(
        "The config ties the head to the embedding, but the stored one differs, so they are untied "
        "as in Transformers.");
  }
  checkpoint.check(spec);
  if (!spec.checkpoint_dtype) {
    spec.checkpoint_dtype = checkpoint.dtype_of(spec.embedding.parts[0] + ".weight");
  }
  if (const std::vector<std::string> unused = checkpoint.unused(spec); !unused.empty()) {
    spec.notes.push_back(fmt::format(
        "{} stored tensors, such as {}, have no place in the config's model and are left out.",
        unused.size(), in_quotes(unused[0])));
  }
}

ModelSource load_from_disk(const fs::path& path, Weights weights) {
  std::error_code error;
  const bool is_folder = fs::is_directory(path, error);
  const fs::path file = is_folder ? path / "config.json" : path;
  if (is_folder && !fs::exists(file, error)) {
    throw InputError(fmt::format("the folder {} has no config.json", in_quotes(path.string())));
  }
  if (file.extension() == ".pt" || file.extension() == ".pth" || file.extension() == ".ts") {
    throw InputError(
        fmt::format("{} needs --input-shape, as 8x512:int64, if it is a TorchScript model",
                    in_quotes(path.string())));
  }
  if (file.extension() == ".gguf")
    throw InputError(in_quotes(path.string()) + " is a GGUF file, which needs --runtime llama.cpp");
  if (file.extension() == ".safetensors") {
    throw InputError(fmt::format("{} holds weights; give --model a config.json or its folder",
                                 in_quotes(path.string())));
  }
  const fs::path folder = fs::absolute(file).lexically_normal().parent_path();
  const bool own_folder = file.filename() == "config.json";
  ModelSource source{.name = own_folder ? folder.filename() : file.stem(),
                     .config = read_text(file, largest_config_bytes)};
  read_spec(file, source);
  if (weights == Weights::real && !source.unsupported) {
    refuse_stored_weights(source.spec);
    check_weights(folder, source);
    source.folder = folder;
  }
  return source;
}

}  // namespace

void refuse_stored_weights(const ModelSpec& spec) {
  if (!spec.stored) return;
  throw InputError(fmt::format(
      "memprof cannot load weights stored as {} (quant_method {}); leave out --weights real, and a "
      "virtual GPU holds tensors of the same shapes",
      spec.stored->name, in_quotes(spec.stored->method)));
}

const std::vector<Preset>& presets() {
  static const std::vector<Preset> all = [] {
    std::vector<Preset> list;
    for (const Json& row : parse_json(
#include "embedded/presets.json.inc"
             )) {
      list.push_back({.key = row["key"],
                      .name = row["name"],
                      .hub_id = row["hub_id"],
                      .config = row["config"].dump()});
    }
    return list;
  }();
  return all;
}

const Preset* find_preset(std::string_view name) {
  const std::string wanted = lower_case(name);
  for (const Preset& preset : presets()) {
    if (preset.key == wanted || lower_case(preset.name) == wanted) return &preset;
  }
  return nullptr;
}

ModelSource load_model_source(const std::string& model, Weights weights) {
  std::error_code error;
  const Preset* preset = find_preset(model);
  const bool on_disk =
      fs::exists(preset != nullptr ? fs::path(model) / "config.json" : fs::path(model), error);
  if (on_disk) {
    ModelSource source = load_from_disk(model, weights);
    if (preset != nullptr) {
      source.spec.notes.push_back(
          fmt::format("This is the folder {}, not the preset of that name.", in_quotes(model)));
    }
    return source;
  }
  if (preset == nullptr) refuse_unknown(model);
  if (weights == Weights::real) {
    refuse_stored_weights(parse_config(preset->config));
    throw InputError(
        fmt::format("the preset {} has no weights; for --weights real, use a folder or --model {}",
                    preset->key, preset->hub_id));
  }
  return {.name = preset->name, .config = preset->config, .spec = parse_config(preset->config)};
}

void read_footprint(ModelSource& source) {
  if (!source.unsupported) return;
  try {
    source.spec = parse_footprint(source.config);
  } catch (const UnsupportedModel& error) {
    source.unsupported = error;
  } catch (const InputError& error) {
    throw InputError(fmt::format("the config of {}: {}", in_quotes(source.name), error.what()));
  }
}

}  // namespace memprof

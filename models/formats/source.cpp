#include "models/formats/source.hpp"

#include "base/files.hpp"
#include "base/json_fields.hpp"
#include "base/units.hpp"
#include "models/formats/checkpoint.hpp"
#include "models/formats/config.hpp"

namespace memprof {
namespace {

namespace fs = std::filesystem;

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

ModelSpec parse_config_file(const std::string& text, const fs::path& file) {
  const std::string label = in_quotes(file.string());
  try {
    return parse_config(text);
  } catch (const UnsupportedModel& error) {
    const bool own_folder = file.filename() == "config.json";
    throw UnsupportedModel(
        fmt::format("{}: {}{}", label, error.what(),
                    own_folder ? size_as_lower_bound(fs::absolute(file).parent_path()) : ""));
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
  if (file.extension() == ".safetensors" || file.extension() == ".gguf") {
    throw InputError(fmt::format("{} holds weights; give --model a config.json or its folder",
                                 in_quotes(path.string())));
  }
  const fs::path folder = fs::absolute(file).lexically_normal().parent_path();
  const bool own_folder = file.filename() == "config.json";
  ModelSource source{.name = own_folder ? folder.filename() : file.stem(),
                     .config = read_text(file, largest_config_bytes)};
  source.spec = parse_config_file(source.config, file);
  for (const char* side : {"hf_quant_config.json", "quantize_config.json", "quant_config.json"}) {
    if (!own_folder || source.spec.stored || !fs::exists(folder / side, error)) continue;
    source.spec.notes.push_back(
        fmt::format("WARNING: {} says that this checkpoint is quantised, and memprof does not read "
                    "that file. These "
                    "figures are for the unquantised model; --dtype fp8 or int4 comes nearer.",
                    side));
  }
  if (weights == Weights::real) {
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

}  // namespace memprof

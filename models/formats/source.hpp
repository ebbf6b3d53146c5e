// Finds the model that a request names: a preset, a config.json or a folder.
#pragma once

#include <array>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "memprof/profile.hpp"
#include "models/formats/config.hpp"

namespace memprof {

struct Preset {
  std::string key;
  std::string name;
  /// The repository whose shapes it has.
  std::string hub_id;
  std::string config;
};

const std::vector<Preset>& presets();
/// By key or name, ignoring case. Null when there is none.
const Preset* find_preset(std::string_view name);

/// Where a checkpoint may keep its quantisation, if its config does not.
inline constexpr std::array side_files = {"hf_quant_config.json", "quantize_config.json",
                                          "quant_config.json", "quantization_config.json"};

struct ModelSource {
  std::string name;
  /// The text of config.json.
  std::string config;
  ModelSpec spec;
  /// Where its checked safetensors are. Unset for synthetic weights.
  std::optional<std::filesystem::path> folder;
  /// Why the built-in decoder cannot run it, if so. Then `spec` is an outline, unless
  /// read_footprint has given it layers.
  std::optional<UnsupportedModel> unsupported;
  /// What can still be said if no engine runs it, to end a refusal with. It may be empty.
  std::string lower_bound;
};

/// Throws InputError for a quantised checkpoint, whose real weights the decoder cannot read.
void refuse_stored_weights(const ModelSpec& spec);

/// Throws InputError for a model that is unknown or broken, or in a format that we do not know.
ModelSource load_model_source(const std::string& model, Weights weights);

/// For rules: replaces an outline with the model's footprint. If it has none, `unsupported` then
/// says why. Throws InputError for a config that is broken.
void read_footprint(ModelSource& source);

}  // namespace memprof

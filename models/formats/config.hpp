// From a Hugging Face config.json to a ModelSpec.
#pragma once

#include <cstdint>
#include <string_view>

#include "base/json.hpp"
#include "memprof/error.hpp"
#include "models/architecture/model_spec.hpp"

namespace memprof {

/// The config is sound, but asks for something that the decoder does not implement.
class UnsupportedModel : public InputError {
 public:
  explicit UnsupportedModel(const std::string& cause, const std::string& alternatives = "")
      : InputError(cause + alternatives), cause_length_(cause.size()) {}
  /// The message, without the list of what is implemented.
  std::string cause() const { return {what(), cause_length_}; }

 private:
  std::size_t cause_length_;
};

inline constexpr std::int64_t largest_config_bytes = 4 << 20;
inline constexpr std::int64_t largest_context = 1 << 24;
inline constexpr std::int64_t largest_vocabulary = 1 << 22;

/// A model that the built-in decoder can run. Throws InputError or UnsupportedModel, naming the
/// key.
ModelSpec parse_config(std::string_view text);

/// As parse_config, but for rules, so it takes more models. The decoder must not be given these.
ModelSpec parse_footprint(std::string_view text);

/// What can be said of any model: its type, dtype, limit and format. It has no layers.
ModelSpec parse_outline(std::string_view text);

/// Wherever in the config it stands. Null if there is none.
Json quantization_of(const Json& config);

}  // namespace memprof

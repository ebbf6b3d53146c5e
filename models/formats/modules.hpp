// What the readers of a layer's parts share.
#pragma once

#include "models/architecture/model_spec.hpp"
#include "models/formats/settings.hpp"

namespace memprof {

inline constexpr std::int64_t most_layers = 512;
inline constexpr std::int64_t largest_hidden = 1 << 17;
inline constexpr std::int64_t largest_intermediate = 1 << 19;
inline constexpr std::int64_t most_heads = 1024;
inline constexpr std::int64_t largest_head = 1024;
inline constexpr std::int64_t largest_latent = 1 << 14;

/// Names modules under one prefix, in the family's storage order.
struct Modules {
  const Settings& settings;
  std::string prefix;

  LinearSpec linear(const std::string& name, std::int64_t rows, std::int64_t columns,
                    bool bias) const {
    return {.parts = {prefix + name},
            .rows = rows,
            .columns = columns,
            .bias = bias,
            .transposed = settings.trait("transposed")};
  }
  /// One that no format quantises.
  LinearSpec plain(const std::string& name, std::int64_t rows, std::int64_t columns) const {
    return {.parts = {prefix + name}, .rows = rows, .columns = columns, .quantizable = false};
  }
  TensorSpec tensor(const std::string& name, std::vector<std::int64_t> shape) const {
    return {.name = prefix + name, .shape = std::move(shape)};
  }
  /// Of the family's kind.
  NormSpec norm(const std::string& name, std::int64_t size) const {
    const std::string kind = settings.choice("norm");
    NormSpec spec{.name = prefix + name, .size = size, .epsilon = settings.number("rms_norm_eps")};
    if (kind == "layer") spec.kind = NormKind::layer;
    if (kind == "rms_plus_one") spec.kind = NormKind::rms_plus_one;
    if (kind == "rms_fp32") spec.kind = NormKind::rms_fp32;
    return spec;
  }
  std::vector<NormSpec> norms(const char* modules, std::int64_t size) const {
    std::vector<NormSpec> all;
    for (const std::string& name : settings.names(modules)) all.push_back(norm(name, size));
    return all;
  }
  Modules under(const std::string& name) const {
    return {.settings = settings, .prefix = prefix + name + "."};
  }
};

}  // namespace memprof

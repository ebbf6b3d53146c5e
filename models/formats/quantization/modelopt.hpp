// Checkpoints from NVIDIA's ModelOpt, whose settings stand in the config or in
// hf_quant_config.json.
#pragma once

#include "models/formats/quantization/quantization_options.hpp"

namespace memprof::quantization {

void read_modelopt(const Options& o, Scheme& scheme);

/// Its quantized_layers, where each module has a format of its own.
void read_listed_modules(const Options& o, Scheme& scheme);

/// `key` names a format, or describes one as compressed-tensors does.
bool has_fp8_cache(const Options& o, const char* key);

/// "mlp.experts.17.w1" becomes "mlp.experts.0.w1".
std::string with_first_expert(std::string name);

}  // namespace memprof::quantization

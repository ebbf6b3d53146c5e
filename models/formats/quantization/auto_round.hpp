// AutoRound's integer checkpoints, which are packed as GPTQ's or AWQ's.
#pragma once

#include "models/formats/quantization/quantization_options.hpp"

namespace memprof::quantization {

void read_auto_round(const Options& o, Scheme& scheme);

}  // namespace memprof::quantization

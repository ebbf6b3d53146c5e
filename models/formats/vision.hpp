// The size of a multimodal model's vision tower, which is loaded whether or not an image comes.
#pragma once

#include "base/json.hpp"

namespace memprof {

/// With its projector into a text model of `text_hidden`. Throws InputError or UnsupportedModel.
std::int64_t count_vision_parameters(const Json& config, std::int64_t text_hidden);

}  // namespace memprof

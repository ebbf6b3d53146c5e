// An argument of a TorchScript model, as --input-shape gives it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace memprof {

enum class InputType : std::uint8_t { fp32, fp16, bf16, int64, int32, uint8, boolean };

struct InputShape {
  std::vector<std::int64_t> sizes;
  InputType type = InputType::fp32;
};

/// "8x512:int64", or "8x3x224x224" for FP32. Throws InputError.
InputShape parse_input_shape(const std::string& text);

}  // namespace memprof

// The header of a GGUF file: its metadata and the size of its tensors.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace memprof {

struct Gguf {
  /// Short strings only.
  std::map<std::string, std::string> strings;
  /// Whole numbers and booleans that are not negative; a scalar is a list of one. Long lists, such
  /// as the vocabulary's, are left out.
  std::map<std::string, std::vector<std::int64_t>> integers;
  std::int64_t tensor_count = 0;
  std::int64_t tensor_bytes = 0;
};

/// Reads no tensor data. Throws InputError.
Gguf read_gguf(std::istream& file, std::int64_t file_bytes);

/// For a type as llama.cpp's flags spell it, such as q8_0.
std::optional<double> bytes_per_element(std::string_view type);

}  // namespace memprof

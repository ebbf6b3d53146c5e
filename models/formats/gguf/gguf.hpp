// The header of a GGUF file: its metadata and the size of its tensors.
#pragma once

#include <cstdint>
#include <functional>
#include <iosfwd>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace memprof {

struct GgufTensor {
  /// As llama.cpp's flags spell it. Empty for a type that is newer than memprof.
  std::string_view type;
  /// Of one matrix, where it holds one for each expert or head.
  std::int64_t rows = 1;
  std::int64_t columns = 1;
  std::int64_t elements = 1;
  std::int64_t bytes = 0;
};

struct Gguf {
  /// Short strings only.
  std::map<std::string, std::string> strings;
  /// Whole numbers and booleans that are not negative; a scalar is a list of one. Long lists, such
  /// as the vocabulary's, are left out.
  std::map<std::string, std::vector<std::int64_t>> integers;
  std::int64_t tensor_count = 0;
  std::int64_t tensor_bytes = 0;
  std::map<std::string, GgufTensor> tensors;

  /// Empty when the file names none.
  std::string architecture() const;
  /// One of the architecture's own settings, as "block_count" for "llama.block_count". A file has
  /// one value for all layers, or one for each. Unset when it is absent, or too large to be true.
  std::optional<std::int64_t> setting(const std::string& name, std::int64_t layer = 0) const;
  /// By its name without ".weight", and its block if it is in one. Null when there is none.
  const GgufTensor* weight(const std::string& name, std::optional<std::int64_t> layer = {}) const;
};

/// Reads no tensor data. Throws InputError.
Gguf read_gguf(std::istream& file, std::int64_t file_bytes);

/// The same for a regular file. A pipe is never opened.
Gguf read_gguf_file(const std::string& path);

/// The whole of a model that may be split as NAME-00001-of-00003.gguf, from the name of any part.
/// Throws InputError.
Gguf read_gguf_parts(const std::string& name,
                     const std::function<Gguf(const std::string&)>& read = read_gguf_file);

/// For a type as llama.cpp's flags spell it, such as q8_0.
std::optional<double> bytes_per_element(std::string_view type);

}  // namespace memprof

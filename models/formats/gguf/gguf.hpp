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
  std::int64_t rows = 1;
  std::int64_t elements = 1;
  std::int64_t bytes = 0;
  /// Its bytes in the header, up to its offset.
  std::string entry;
};

struct Gguf {
  /// Short strings only.
  std::map<std::string, std::string> strings;
  /// Whole numbers and booleans that are not negative; a scalar is a list of one. Long lists, such
  /// as the vocabulary's, are left out.
  std::map<std::string, std::vector<std::int64_t>> integers;
  /// Each entry's bytes in the header, but for the tokenizer's.
  std::map<std::string, std::string> entries;
  std::int64_t tokens = 0;
  /// Where the tokenizer's first run of lists starts and ends in the file.
  std::pair<std::int64_t, std::int64_t> vocabulary_span;
  std::int64_t tensor_count = 0;
  std::int64_t tensor_bytes = 0;
  std::map<std::string, GgufTensor> tensors;

  /// Empty when the file names none.
  std::string architecture() const;
  /// One of the architecture's own settings, as "block_count" for "llama.block_count". A file has
  /// one value for all layers, or one for each. Unset when it is absent, or too large to be true.
  std::optional<std::int64_t> setting(const std::string& name, std::int64_t layer = 0) const;
};

/// Reads no tensor data. Throws InputError.
Gguf read_gguf(std::istream& file, std::int64_t file_bytes);

/// The same for a regular file. A pipe is never opened.
Gguf read_gguf_file(const std::string& path);

/// The whole of a model that may be split as NAME-00001-of-00003.gguf, from the name of any part.
/// Throws InputError.
Gguf read_gguf_parts(const std::string& name,
                     const std::function<Gguf(const std::string&)>& read = read_gguf_file);

/// The start of a file that llama.cpp takes for the same model, and loads in a tenth of the time:
/// it is in one part, and its tokenizer is only a size. Returns that file's length too.
std::pair<std::string, std::int64_t> outline_of(const Gguf& gguf);

}  // namespace memprof

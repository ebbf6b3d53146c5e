// The header of one safetensors file.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace memprof {

/// The format's own limit.
inline constexpr std::int64_t largest_header_bytes = 100'000'000;

struct StoredTensor {
  /// The format's name for it, such as "BF16".
  std::string dtype;
  std::vector<std::int64_t> shape;
  /// From the start of the file.
  std::int64_t offset = 0;
  std::int64_t bytes = 0;
};

using StoredTensors = std::map<std::string, StoredTensor>;

/// The length of the header of a file that starts with `start`. Throws InputError.
std::int64_t header_length(std::string_view start, std::int64_t file_bytes);

/// Checks that each tensor lies in the file, has its shape's size and overlaps no other. Throws
/// InputError.
StoredTensors parse_header(std::string_view header, std::int64_t file_bytes);

/// Reads no tensor data. Throws InputError, naming the file.
StoredTensors read_safetensors(const std::filesystem::path& path);

/// Throws InputError if the file ends first.
void read_bytes(const std::filesystem::path& path, std::int64_t offset, std::int64_t count,
                void* out);

std::string format_shape(const std::vector<std::int64_t>& shape);

}  // namespace memprof

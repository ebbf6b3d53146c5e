// Any bytes give tensors that lie inside the file, or an InputError.
#include "models/formats/safetensors.hpp"

#include <cstdlib>

#include "memprof/error.hpp"

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  using namespace memprof;
  const std::string_view file(data, size);
  const std::int64_t file_bytes = std::ssize(file);
  try {
    const std::int64_t length = header_length(file, file_bytes);
    for (const auto& [name, tensor] : parse_header(file.substr(8, length), file_bytes)) {
      const bool inside = tensor.offset >= 8 + length && tensor.offset + tensor.bytes <= file_bytes;
      if (tensor.bytes < 0 || (tensor.bytes > 0 && !inside)) std::abort();
    }
  } catch (const InputError&) {
    return 0;
  }
  return 0;
}

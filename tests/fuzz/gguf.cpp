// Any bytes give an InputError, or tensors that fit the file and an outline that reads as the same.
#include <cstdlib>
#include <sstream>

#include "memprof/error.hpp"
#include "models/formats/gguf/gguf.hpp"

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  using namespace memprof;
  const auto file_bytes = static_cast<std::int64_t>(size);
  std::istringstream file(std::string(data, size));
  try {
    const Gguf gguf = read_gguf(file, file_bytes);
    if (gguf.tensor_bytes < 0 || gguf.tensor_bytes > file_bytes) std::abort();
    const auto [header, length] = outline_of(gguf);
    std::istringstream outline(header);
    if (read_gguf(outline, length).tensors.size() != gguf.tensors.size()) std::abort();
  } catch (const memprof::InputError&) {
    return 0;
  }
  return 0;
}

// Any bytes give an InputError, or tensors that fit the file and a cache with a size or a reason.
#include <cstdlib>
#include <sstream>

#include "memprof/error.hpp"
#include "models/runtimes/llama_cpp/buffers.hpp"
#include "models/runtimes/llama_cpp/cache.hpp"

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  using namespace memprof;
  const auto file_bytes = static_cast<std::int64_t>(size);
  std::istringstream file(std::string(data, size));
  try {
    const Gguf gguf = read_gguf(file, file_bytes);
    if (gguf.tensor_bytes < 0 || gguf.tensor_bytes > file_bytes) std::abort();
    const llama_cpp::CacheSettings cache{
        .context_tokens = 8192, .slots = 4, .unified = size % 2 == 0};
    if (llama_cpp::llama_cache(gguf, cache).bytes <= 0) std::abort();
    Run run;
    const RunnerOptions options{.runtime = Runtime::llama_cpp, .gpu_layers = file_bytes % 8};
    llama_cpp::add_buffers(run, gguf, {.context = 4096, .options = options.resolved()});
    if (run.memory.peak_bytes < 0) std::abort();
  } catch (const memprof::InputError&) {
    return 0;
  }
  return 0;
}

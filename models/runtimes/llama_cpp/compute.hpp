// llama.cpp's compute buffers, which hold the graph of one micro-batch over a full cache.
#pragma once

#include "models/runtimes/llama_cpp/cache.hpp"

namespace memprof::llama_cpp {

struct ComputeBuffers {
  std::int64_t gpu_bytes = 0;
  std::int64_t host_bytes = 0;
};

/// The layers before `first_on_gpu` are on the host, where the output counts as the last one.
/// Throws InputError.
ComputeBuffers compute_buffers(const Gguf& gguf, const CacheSettings& settings,
                               const LlamaCache& cache, std::int64_t first_on_gpu);

}  // namespace memprof::llama_cpp

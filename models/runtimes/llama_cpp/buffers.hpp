// The buffers that llama-server makes for a GGUF model, on one CUDA device and on the host.
#pragma once

#include "memprof/run.hpp"
#include "models/runtimes/llama_cpp/cache.hpp"

namespace memprof::llama_cpp {

/// The --gpu-layers that leaves nothing to add: each block, and the output.
std::int64_t all_gpu_layers(const Gguf& gguf);

/// cache_settings, with flash attention if the model can have it. Throws InputError where
/// llama.cpp would not start, or there is no rule for the model.
CacheSettings checked_settings(const Gguf& gguf, const Workload& workload);

/// Without -np, llama-server makes four slots that share one cache. This is the most that their
/// windows and recurrent state take, beyond those of one slot.
std::int64_t usual_slots_extra_bytes(const Gguf& gguf, const RunnerOptions& options);

/// Sets the run's memory, all but the CUDA context, and warns where the rules may not hold. Throws
/// as above.
void add_buffers(Run& run, const Gguf& gguf, const Workload& workload);

}  // namespace memprof::llama_cpp

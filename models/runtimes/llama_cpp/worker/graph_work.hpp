// Reads the graph that llama.cpp builds for a batch: what each device does, and its scratch.
#pragma once

#include <llama.h>

#include <set>

#include "models/runtimes/llama_cpp/worker/protocol.hpp"

namespace memprof::llama_cpp {

/// Sets `work` in each of the start's places, and raises the cards' "scratch". Returns the tensors
/// of the cache.
std::set<const ggml_tensor*> add_graph(llama_context& context, std::int64_t tokens,
                                       Work Place::* work, Start& start);

}  // namespace memprof::llama_cpp

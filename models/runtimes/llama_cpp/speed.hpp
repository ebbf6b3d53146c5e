// Predicts llama.cpp's speed from the work of the graphs that it built.
#pragma once

#include "hardware/catalogue.hpp"
#include "models/runtimes/llama_cpp/worker/protocol.hpp"

namespace memprof::llama_cpp {

/// Adds prefill and decode, each at the start of the run's context and over all of it.
void add_speeds(Run& run, const Start& start, const std::vector<Gpu>& cards,
                std::optional<double> ram_gb_per_s);

}  // namespace memprof::llama_cpp

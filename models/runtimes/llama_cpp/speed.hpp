// Predicts llama.cpp's speed from the work of the graphs that it built.
#pragma once

#include "hardware/catalogue.hpp"
#include "models/runtimes/llama_cpp/worker/protocol.hpp"

namespace memprof::llama_cpp {

/// Two channels, between DDR4-3200's 51 and DDR5-6000's 96.
inline constexpr double usual_ram_gb_per_s = 80;

/// Adds prefill and decode, each at the start of the run's context and over all of it.
void add_speeds(Run& run, const Start& start, const std::vector<Gpu>& cards, double ram_gb_per_s);

}  // namespace memprof::llama_cpp

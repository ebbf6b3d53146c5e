// llama.cpp has no LibTorch to watch, but it logs the size of each of its buffers.
#pragma once

#include "memprof/profile.hpp"

namespace memprof::cli {

/// Splits the peak of each run that the log accounts for.
void split_by_llama_log(Profile& profile, const std::string& log);

}  // namespace memprof::cli

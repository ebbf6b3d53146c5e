// Starts a model as llama-server does, with no tensor's data.
#pragma once

#include "models/runtimes/llama_cpp/worker/protocol.hpp"

namespace memprof::llama_cpp {

/// Throws std::exception where llama-server would stop. llama.cpp's log then has the cause.
Start start_as_server(const Question& question);

}  // namespace memprof::llama_cpp

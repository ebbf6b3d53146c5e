// What a model's name means: a preset, a path, a name in Ollama's store, or a model on the hub.
#pragma once

#include "cli/request/request.hpp"

namespace memprof::cli {

/// A GGUF model implies the runtime that reads it. Throws InputError if another is named.
void choose_runtime_for_model(Request& request, const RequestFlags& flags);

/// Fetches what the request needs of a model on the hub. Throws InputError or RunError.
/// `files` is as make_request has it.
void find_model(Request& request, const RequestFlags& flags,
                std::vector<std::vector<RemoteGguf>>* files);

}  // namespace memprof::cli

// The two caches that a sandboxed program may add to, since nothing in them comes from a tensor:
// downloads from the Hugging Face hub, and the bytecode of installed Python packages.
//
// Only what filling them takes is let through. A program that saves a model into the hub's
// snapshot, or deletes the cache, does so in the scratch layer.
#pragma once

#include <string>

namespace memprof::sandbox {

bool is_cache_folder(const std::string& path);

/// A download in progress, its lock, what the client notes of a repository, or bytecode.
bool is_cache_file(const std::string& path);

/// A snapshot's link to a downloaded file.
bool is_cache_link(const std::string& path, const std::string& target);

}  // namespace memprof::sandbox

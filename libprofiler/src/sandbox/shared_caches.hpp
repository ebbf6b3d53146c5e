// The two caches that a sandboxed program may add to, since nothing in them comes from a tensor:
// downloads from the Hugging Face hub, and the bytecode of installed Python packages.
//
// Only the steps by which their owners fill them are let through. A program that saves a model into
// the hub's snapshot, copies a cache or installs a package does so in the scratch layer.
#pragma once

#include "sandbox/file_view.hpp"

namespace memprof::sandbox {

/// Whether open(2), with these flags, is for a download in progress, for its lock, or for bytecode
/// that is being compiled from the user's own source.
bool fills_cache(const FileView& view, const std::string& path, int flags);

/// The repository's folder, if `path` is in one of its snapshots and `target` is a blob. Else "".
std::string repository_of_link(const std::string& path, const std::string& target);

/// What the hub's client notes of a repository, such as the commit of a branch.
bool is_repository_note(const std::string& path);

}  // namespace memprof::sandbox

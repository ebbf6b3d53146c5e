#include "sandbox/shared_caches.hpp"

#include <fcntl.h>

#include "base/regex.hpp"

namespace memprof::sandbox {
namespace {

/// By the names that huggingface_hub gives, so that any cache_dir counts.
std::regex in_repository(const std::string& rest) {
  return std::regex("/(?:models|datasets|spaces|kernels)--[^/]+(?=/" + rest + "$)");
}

}  // namespace

bool fills_cache(const FileView& view, const std::string& path, int flags) {
  static const std::regex download = in_repository("blobs/[^/]+\\.incomplete");
  static const std::regex lock = in_repository("[^/]+\\.lock");
  // The name that importlib's _write_atomic gives it until it is whole.
  static const std::regex bytecode(
      "/(?:site|dist)-packages/(?:.+/)?__pycache__/([^/.]+)[^/]*"
      "\\.pyc\\.[0-9]+$");
  if (std::smatch match; std::regex_search(path, match, bytecode)) {
    const Place source = view.look_up(parent_of(parent_of(path)) + '/' + match.str(1) + ".py");
    return source.real == source.path;
  }
  // A copy of a lock is opened only for writing.
  return std::regex_search(path, download) ||
         ((flags & O_ACCMODE) == O_RDWR && std::regex_search(path, lock));
}

std::string repository_of_link(const std::string& path, const std::string& target) {
  static const std::regex link = in_repository("snapshots/[^/]+/.+");
  std::smatch match;
  if (target.find("/blobs/") == std::string::npos || !std::regex_search(path, match, link))
    return "";
  return match.prefix().str() + match.str();
}

bool is_repository_note(const std::string& path) {
  static const std::regex note = in_repository("(?:refs|trees|\\.no_exist)/.+");
  return std::regex_search(path, note);
}

}  // namespace memprof::sandbox

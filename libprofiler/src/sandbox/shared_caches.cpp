#include "sandbox/shared_caches.hpp"

#include <regex>

namespace memprof::sandbox {
namespace {

// By the names that huggingface_hub gives, so that any cache_dir counts.
constexpr const char* repository = "/(models|datasets|spaces|kernels)--[^/]+";
constexpr const char* bytecode_folder = "/(site|dist)-packages/(.+/)?__pycache__";

}  // namespace

bool is_cache_folder(const std::string& path) {
  static const std::regex pattern(std::string(repository) +
                                  "(/(blobs|snapshots|refs|trees|\\.no_exist)(/.+)?)?$|" +
                                  bytecode_folder + "$");
  return std::regex_search(path, pattern);
}

bool is_cache_file(const std::string& path) {
  static const std::regex pattern(
      std::string(repository) +
      "/(blobs/[^/]+\\.incomplete|(refs|trees|\\.no_exist)/.+|[^/]+\\.lock)$|" + bytecode_folder +
      "/[^/]+\\.pyc(\\.[0-9a-z]+)?$");
  return std::regex_search(path, pattern);
}

bool is_cache_link(const std::string& path, const std::string& target) {
  static const std::regex pattern(std::string(repository) + "/snapshots/[^/]+/");
  return target.find("/blobs/") != std::string::npos && std::regex_search(path, pattern);
}

}  // namespace memprof::sandbox

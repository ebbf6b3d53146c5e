// Downloads one file, resuming whatever an earlier try left.
#pragma once

#include <filesystem>

#include "cli/net/http.hpp"

namespace memprof::hub {

struct Download {
  std::string url;
  /// For messages.
  std::string name;
  std::int64_t bytes = 0;
  /// It appears only once it is whole.
  std::filesystem::path target;
};

/// Returns the last response, whose status is not 2xx if the server refused. Throws RunError when
/// the size is wrong, the disk is full or the connection keeps breaking.
net::Response download(const net::Http& http, const Download& file);

}  // namespace memprof::hub

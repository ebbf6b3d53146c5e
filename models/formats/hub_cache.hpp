// One repository's folder in the standard Hugging Face cache:
//
//   blobs/ETAG                 a file's bytes; ETAG.incomplete while they arrive
//   snapshots/COMMIT/NAME      a link to its blob
//   refs/REVISION              the commit that a branch or tag stood for
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "base/files.hpp"

namespace memprof::hub {

bool is_commit(const std::string& text);

/// What it is given must be safe as file names. Whatever writes throws RunError.
class Cache {
 public:
  Cache(const std::filesystem::path& root, const std::string& repository_id);

  std::optional<std::string> commit_of(const std::string& revision) const;
  void set_commit(const std::string& revision, const std::string& commit) const;

  std::filesystem::path snapshot(const std::string& commit) const;
  std::filesystem::path blob(const std::string& etag) const;
  void link(const std::string& commit, const std::string& name, const std::string& etag) const;

  /// Waits for any other program that is downloading this blob, and keeps them waiting.
  Descriptor lock(const std::string& etag) const;

 private:
  std::filesystem::path folder_;
};

}  // namespace memprof::hub

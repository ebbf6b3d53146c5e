// One repository's folder in the standard Hugging Face cache:
//
//   blobs/ETAG                 a file's bytes; ETAG.incomplete while they arrive
//   snapshots/COMMIT/NAME      a link to its blob
//   refs/REVISION              the commit that a branch or tag stood for
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "base/files.hpp"

namespace memprof::hub {

/// A process's environment variable, or "".
using Variables = std::function<std::string(const char* name)>;

/// As huggingface_hub finds them: the path in a variable, its home, and the cache in that.
std::filesystem::path path_in(const Variables& variables, const char* name,
                              const std::filesystem::path& otherwise);
std::filesystem::path home_folder(const Variables& variables);
std::filesystem::path cache_folder(const Variables& variables);

bool is_commit(const std::string& text);

/// What it is given must be safe as file names. Whatever writes throws RunError.
class Cache {
 public:
  Cache(const std::filesystem::path& root, const std::string& repository_id);

  /// What refs/ has for it, or else `revision` itself.
  std::string resolved(const std::string& revision) const;
  /// That, if it is a commit.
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

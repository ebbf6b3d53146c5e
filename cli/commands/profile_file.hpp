// The file that a command writes its profile to.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "memprof/profile.hpp"

namespace memprof::cli {

class ProfileFile {
 public:
  /// Without a path: profile.json, whose last content is kept as profile.json.old. Throws
  /// InputError if it could not be written.
  explicit ProfileFile(const std::optional<std::string>& path);

  const std::filesystem::path& path() const { return path_; }

  /// Throws RunError.
  void save(const Profile& profile);
  /// Saves unfinished work in case the command is killed. A failure is left for `save` to report.
  void save_draft(const Profile& profile);

 private:
  std::filesystem::path path_;
  bool keep_old_;
};

}  // namespace memprof::cli

// The file that a command writes its profile to.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "base/files.hpp"
#include "memprof/profile.hpp"

namespace memprof::cli {

class ProfileFile {
 public:
  /// Without a path: profile.json, whose last content is kept as profile.json.old. Throws
  /// InputError if it could not be written.
  explicit ProfileFile(const std::optional<std::string>& path);
  ProfileFile(const ProfileFile&) = delete;
  ProfileFile& operator=(const ProfileFile&) = delete;
  ~ProfileFile();

  const std::filesystem::path& path() const { return path_; }

  /// What the file holds, once no other memprof is resuming it. Throws InputError.
  std::optional<Profile> resume();

  /// A file there that is not a profile is kept as NAME.old. Throws RunError.
  void save(const Profile& profile);
  /// Saves unfinished work in case the command is killed. A failure is left for `save` to report.
  void save_draft(const Profile& profile);

  std::string saved_notice() const;

 private:
  std::filesystem::path path_;
  bool keep_old_;
  bool saved_ = false;
  std::string lock_path_;
  Descriptor lock_;
};

}  // namespace memprof::cli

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
  /// Without a path: profile.json. Throws InputError if it could not be written, or if another
  /// memprof is writing it; one that `resumes` it waits for that.
  explicit ProfileFile(const std::optional<std::string>& path, bool resumes = false);
  ProfileFile(const ProfileFile&) = delete;
  ProfileFile& operator=(const ProfileFile&) = delete;
  ~ProfileFile();

  const std::filesystem::path& path() const { return path_; }

  /// Throws InputError if it is one of the command's own inputs.
  void refuse_overwriting(const std::vector<std::string>& inputs) const;
  /// What the file holds, which the next profile will then extend. Throws InputError.
  std::optional<Profile> resume();

  /// What was there before is kept as NAME.old. Throws RunError.
  void save(const Profile& profile);
  /// Saves unfinished work in case the command is killed. A failure is left for `save` to report.
  void save_draft(const Profile& profile);

  std::string saved_notice() const;

 private:
  void wait_for_resumers();
  void claim(bool waits);
  void keep_old();

  std::filesystem::path path_;
  /// Whether nothing would be lost by writing over the file.
  bool is_ours_ = false;
  std::optional<std::string> old_path_;
  std::string lock_path_;
  Descriptor lock_;
  Descriptor claim_;
};

}  // namespace memprof::cli

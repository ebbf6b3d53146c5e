#include "cli/commands/profile_file.hpp"

#include <fstream>
#include <iterator>

#include "base/files.hpp"
#include "memprof/error.hpp"

namespace memprof::cli {
namespace {

constexpr const char* default_path = "profile.json";
constexpr const char* old_path = "profile.json.old";

}  // namespace

ProfileFile::ProfileFile(const std::optional<std::string>& path)
    : path_(path.value_or(default_path)) {
  if (path == "-") throw InputError("-o names a file; for the profile on stdout, use --json");
  std::error_code error;
  keep_old_ = !path && std::filesystem::is_regular_file(path_, error);
  check_writable(path_);
  if (keep_old_) check_writable(old_path);
}

void ProfileFile::save(const Profile& profile) {
  if (keep_old_) {
    std::ifstream old(path_, std::ios::binary);
    if (old) write_file(old_path, std::string(std::istreambuf_iterator<char>(old), {}));
    keep_old_ = false;
  }
  profile.save(path_);
}

void ProfileFile::save_draft(const Profile& profile) {
  // A pipe or a device would receive every draft.
  if (std::error_code error; std::filesystem::is_other(path_, error)) return;
  try {
    save(profile);
  } catch (const RunError&) {
    return;
  }
}

}  // namespace memprof::cli

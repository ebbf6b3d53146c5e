#include "cli/commands/profile_file.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <fstream>
#include <map>

#include "base/text.hpp"
#include "cli/console/output.hpp"
#include "memprof/error.hpp"

namespace memprof::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* default_path = "profile.json";
constexpr const char* old_path = "profile.json.old";

bool holds_something_else(const fs::path& path) {
  if (std::error_code error; !is_file(path) || fs::file_size(path, error) == 0) return false;
  try {
    Profile::load(path);
    return false;
  } catch (const InputError&) {
    return true;
  }
}

/// A failure leaves the file where it was.
void save_beside(const Profile& profile, const fs::path& path) {
  std::error_code error;
  std::string old = path.string() + ".old";
  for (int number = 2; fs::exists(fs::symlink_status(old, error)); ++number)
    old = fmt::format("{}.old.{}", path.string(), number);
  fs::rename(path, old, error);
  if (error) {
    throw RunError(fmt::format("{} is not a profile, and cannot be set aside: {}",
                               in_quotes(path.string()), error.message()));
  }
  try {
    profile.save(path);
  } catch (const RunError&) {
    fs::rename(old, path, error);
    throw;
  }
  notice(fmt::format("{} was not a profile, so it is kept as {}.", path.string(), old));
}

}  // namespace

ProfileFile::ProfileFile(const std::optional<std::string>& path)
    : path_(path.value_or(default_path)), keep_old_(!path && is_file(path_)) {
  if (path == "-") throw InputError("-o names a file; for the profile on stdout, use --json");
  check_writable(path_);
  if (keep_old_) check_writable(old_path);
}

ProfileFile::~ProfileFile() {
  if (lock_) unlink(lock_path_.c_str());
}

std::optional<Profile> ProfileFile::resume() {
  std::error_code error;
  lock_path_ = fs::weakly_canonical(path_, error).string() + ".memprof-lock";
  // A holder removes its file, so whoever waited on that one starts again.
  for (struct stat status{}; status.st_nlink == 0;) {
    lock_ = Descriptor(open(lock_path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
    if (lock_ && flock(lock_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
      notice("Waiting for another memprof, which is resuming " + path_.string());
      flock(lock_.get(), LOCK_EX);
    }
    if (fstat(lock_.get(), &status) != 0) break;
  }
  return fs::exists(path_, error) ? std::optional(Profile::load(path_)) : std::nullopt;
}

void ProfileFile::save(const Profile& profile) {
  if (!saved_ && holds_something_else(path_)) {
    save_beside(profile, path_);
    saved_ = true;
    return;
  }
  if (!saved_ && keep_old_) {
    std::ifstream old(path_, std::ios::binary);
    if (old) write_file(old_path, std::string(std::istreambuf_iterator<char>(old), {}));
  }
  saved_ = true;
  profile.save(path_);
}

void ProfileFile::save_draft(const Profile& profile) {
  // A pipe or a device would receive every draft.
  if (std::error_code error; fs::is_other(path_, error)) return;
  try {
    save(profile);
  } catch (const RunError&) {
    return;
  }
}

std::string ProfileFile::saved_notice() const {
  const std::string name = path_.string();
  const std::map<std::string, std::string> formats = {
      {".html", "html"}, {".htm", "html"}, {".md", "markdown"}, {".csv", "csv"}, {".txt", "text"}};
  const auto format = formats.find(lower_case(path_.extension().string()));
  if (format == formats.end()) return "Saved " + name;
  return fmt::format(
      "-o names the profile, so {0} holds JSON. The report goes to stdout: memprof report {0} "
      "--format {1} > another{2}",
      name, format->second, format->first);
}

}  // namespace memprof::cli

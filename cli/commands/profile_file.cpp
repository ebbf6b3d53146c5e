#include "cli/commands/profile_file.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <algorithm>
#include <map>
#include <thread>

#include "base/text.hpp"
#include "cli/console/output.hpp"
#include "memprof/error.hpp"

namespace memprof::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* default_path = "profile.json";
constexpr std::chrono::milliseconds pause_between_claims(100);

std::optional<Profile> profile_at(const fs::path& path) {
  try {
    return Profile::load(path);
  } catch (const InputError&) {
    return std::nullopt;
  }
}

bool has_figures(const Profile& profile) {
  return std::ranges::any_of(profile.runs, [](const Run& run) {
    return run.status != Status::failed &&
           (run.memory.peak_bytes || run.out_of_memory || run.memory.peak_reserved_bytes);
  });
}

/// NAME.old, unless that holds more than an earlier profile's copy may replace.
std::string name_for_old(const fs::path& path) {
  const std::optional<Profile> leaving = profile_at(path);
  for (int number = 1;; ++number) {
    std::string old = path.string() + (number == 1 ? ".old" : fmt::format(".old.{}", number));
    if (std::error_code error; !fs::exists(fs::symlink_status(old, error))) return old;
    const std::optional<Profile> kept = is_file(old) ? profile_at(old) : std::nullopt;
    if (leaving && kept && (has_figures(*leaving) || !has_figures(*kept))) return old;
  }
}

}  // namespace

ProfileFile::ProfileFile(const std::optional<std::string>& path, bool resumes)
    : path_(path.value_or(default_path)) {
  if (path == "-") throw InputError("-o names a file; for the profile on stdout, use --json");
  check_writable(path_);
  if (std::error_code error; fs::is_other(path_, error)) return;
  if (resumes) wait_for_resumers();
  claim(resumes);
}

ProfileFile::~ProfileFile() {
  if (lock_) unlink(lock_path_.c_str());
}

// A lock on a file of its own, unlike a claim, holds between the machines of a cluster.
void ProfileFile::wait_for_resumers() {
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
}

// A socket's abstract name has one holder, and leaves nothing behind when that is killed.
void ProfileFile::claim(bool waits) {
  std::error_code error;
  const fs::path whole = fs::weakly_canonical(fs::absolute(path_, error), error);
  sockaddr_un address{.sun_family = AF_UNIX};
  fmt::format_to(address.sun_path + 1, "memprof-profile-{:x}", fs::hash_value(whole));
  claim_ = Descriptor(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  for (bool told = false;
       bind(claim_.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) != 0 &&
       errno == EADDRINUSE;
       std::this_thread::sleep_for(pause_between_claims)) {
    const std::string cause = "another memprof is writing " + in_quotes(path_.string());
    if (!waits) throw InputError(cause + "; choose another -o");
    if (!std::exchange(told, true)) notice("Waiting, since " + cause);
  }
}

void ProfileFile::refuse_overwriting(const std::vector<std::string>& inputs) const {
  for (const std::string& input : inputs) {
    if (std::error_code error; fs::equivalent(input, path_, error))
      throw InputError("the profile would overwrite the input " + in_quotes(input) +
                       "; choose another -o");
  }
}

std::optional<Profile> ProfileFile::resume() {
  is_ours_ = true;
  std::error_code error;
  return fs::exists(path_, error) ? std::optional(Profile::load(path_)) : std::nullopt;
}

void ProfileFile::keep_old() {
  std::error_code error;
  if (!is_file(path_) || fs::file_size(path_, error) == 0) return;
  const std::string old = name_for_old(path_);
  const std::string draft = fmt::format("{}.{}.tmp", old, getpid());
  // The new profile is renamed into place, so a second name keeps the old one, whatever its size.
  fs::create_hard_link(fs::canonical(path_, error), draft, error);
  if (error) fs::copy_file(path_, draft, error);
  if (!error) fs::rename(draft, old, error);
  unlink(draft.c_str());
  if (error) {
    throw RunError(fmt::format("cannot keep the earlier {} as {}: {}", in_quotes(path_.string()),
                               in_quotes(old), error.message()));
  }
  old_path_ = old;
}

void ProfileFile::save(const Profile& profile) {
  if (!is_ours_) keep_old();
  is_ours_ = true;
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
  const std::string kept = old_path_ ? fmt::format("; the earlier one is {}", *old_path_) : "";
  if (format == formats.end()) return "Saved " + name + kept;
  return fmt::format(
      "-o names the profile, so {0} holds JSON{3}. The report goes to stdout: memprof report {0} "
      "--format {1} > another{2}",
      name, format->second, format->first, kept);
}

}  // namespace memprof::cli

#include "sandbox/overlay.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <cstdio>
#include <cstring>

#include "base/files.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "sandbox/shared_caches.hpp"

namespace memprof::sandbox {
namespace {

namespace fs = std::filesystem;

void check(int result) {
  if (result != 0) throw CallError{errno};
}

void require_existing(const Place& place) {
  if (!place.exists()) throw CallError{place.error != 0 ? place.error : ENOENT};
}

[[noreturn]] void refuse_write(const Place& place, const char* what) {
  throw CallError{EROFS, fmt::format("refused a write to {}, since {} has no scratch layer; "
                                     "--allow-writes PATH lets it through",
                                     in_quotes(place.path), what)};
}

/// With its mode and its time.
void copy_entry(const Place& from, const std::string& to, bool with_contents) {
  if (S_ISLNK(from.mode)) return fs::copy_symlink(from.real, to);
  if (!S_ISREG(from.mode)) refuse_write(from, "a device, a pipe or a socket");
  if (!with_contents) return check(mknod(to.c_str(), from.mode | S_IWUSR, 0));
  std::error_code error = std::make_error_code(std::errc::no_space_on_device);
  if (fs::file_size(from.real) <= fs::space(parent_of(to)).available &&
      fs::copy_file(from.real, to, error))
    return fs::last_write_time(to, fs::last_write_time(from.real));
  unlink(to.c_str());
  throw CallError{error.value(),
                  fmt::format("cannot copy {} to {}: {}; TMPDIR names the scratch layer's disk",
                              in_quotes(from.path), in_quotes(parent_of(to)), error.message())};
}

/// Whether `copy` is as copy_entry left it.
bool is_unchanged(const std::string& copy, const std::string& original) {
  const auto traits = [](const std::string& path) {
    struct stat status{};
    lstat(path.c_str(), &status);
    return std::tuple(status.st_mode, status.st_size, status.st_mtim.tv_sec,
                      status.st_mtim.tv_nsec);
  };
  return traits(copy) == traits(original);
}

bool is_process_file(const std::string& path) {
  constexpr std::string_view proc = "/proc/";
  return path.starts_with(proc) && std::isdigit(static_cast<unsigned char>(path[proc.size()]));
}

}  // namespace

bool Overlay::is_direct(const Place& place) const {
  return view_.is_open(place.path) || is_process_file(place.path) ||
         (place.real == place.path && cache_files_.contains(place.path));
}

void Overlay::check_parent(const Place& place) const {
  if (place.error != 0) throw CallError{place.error};
  const std::string parent = parent_of(place.path);
  const std::string real =
      changed_folders_.contains(parent) ? view_.scratch_path(parent) : view_.look_up(parent).real;
  check(access(real.c_str(), W_OK | X_OK));
}

void Overlay::mark(const std::string& path) {
  struct stat status{};
  if (lstat(path.c_str(), &status) != 0) return;
  // A link may lead to any file.
  S_ISLNK(status.st_mode) ? marks_.add_all() : marks_.add(status.st_ino);
}

std::string Overlay::make_room(const std::string& path) {
  mark(path);
  mark(parent_of(path));
  fs::create_directories(view_.scratch_path(parent_of(path)));
  return view_.scratch_path(path);
}

std::string Overlay::copy_up(const Place& place, bool with_contents) {
  if (place.in_scratch) return place.real;
  if (is_within(place.path, "/proc") || is_within(place.path, "/sys"))
    refuse_write(place, "a setting of the kernel");
  std::string copy = make_room(place.path);
  if (place.is_folder()) {
    fs::create_directory(copy);
  } else {
    copy_entry(place, copy, with_contents);
  }
  return copy;
}

std::string Overlay::open_for_writing(const Place& place, int flags) {
  const bool is_for_cache = fills_cache(view_, place.path, flags);
  if (is_for_cache) cache_files_.insert(place.path);
  if (!place.exists() && (flags & O_CREAT) != 0) return create(place, is_for_cache);
  require_existing(place);
  if ((flags & O_CREAT) != 0 && (flags & O_EXCL) != 0) throw CallError{EEXIST};
  const bool writes = (flags & O_ACCMODE) != O_RDONLY || (flags & O_TRUNC) != 0;
  // A terminal or a GPU keeps nothing.
  if (!writes || is_direct(place) || S_ISCHR(place.mode)) return place.real;
  if (S_ISLNK(place.mode)) throw CallError{ELOOP};
  if (place.is_folder() && (flags & O_TMPFILE) != O_TMPFILE) throw CallError{EISDIR};
  check(access(place.real.c_str(), W_OK));
  return copy_up(place, (flags & O_TRUNC) == 0);
}

std::string Overlay::change(const Place& place) {
  require_existing(place);
  if (is_direct(place)) return place.real;
  std::string copy = copy_up(place, true);
  if (place.is_folder() && !place.in_scratch) changed_folders_.insert(place.path);
  return copy;
}

std::string Overlay::create(const Place& place, bool is_for_cache) {
  if (place.exists()) throw CallError{EEXIST};
  check_parent(place);
  is_for_cache = is_for_cache && view_.origin_of(place.path) == place.path;
  if (!is_for_cache && !is_direct(place)) return make_room(place.path);
  for (std::string path = place.path; is_for_cache && !fs::exists(path); path = parent_of(path))
    added_.insert(path);
  // The program may have made its folders in the scratch layer.
  fs::create_directories(parent_of(place.path));
  return place.path;
}

std::string Overlay::create_link(const Place& place, const std::string& target,
                                 const Place& pointee) {
  const std::string repository =
      pointee.real == pointee.path ? repository_of_link(place.path, target) : "";
  if (!repository.empty()) repositories_.insert(repository);
  return create(place, !repository.empty());
}

std::string Overlay::link_source(const Place& from, const Place& to) {
  require_existing(from);
  if (from.is_folder()) throw CallError{EPERM};
  if (is_process_file(from.path)) return from.real;
  // A write through one name would reach the other.
  if (is_direct(from) != is_direct(to)) throw CallError{EXDEV};
  return change(from);
}

void Overlay::take_away(const Place& place) {
  if (is_direct(place)) return check(std::remove(place.real.c_str()));
  const std::string own = make_room(place.path);
  if (std::remove(own.c_str()) != 0 && errno != ENOENT) throw CallError{errno};
  if (const std::string origin = view_.origin_of(place.path); added_.erase(origin) > 0)
    std::remove(origin.c_str());
  view_.hide(place.path);
}

void Overlay::forget_folder(const Place& place) {
  view_.forget_folders();
  std::erase_if(changed_folders_,
                [&](const std::string& folder) { return is_within(folder, place.path); });
}

void Overlay::remove(const Place& place, bool as_folder) {
  require_existing(place);
  if (place.is_folder() != as_folder) throw CallError{as_folder ? ENOTDIR : EISDIR};
  check_parent(place);
  if (as_folder && !view_.is_empty(place.path)) throw CallError{ENOTEMPTY};
  if (as_folder) forget_folder(place);
  take_away(place);
}

void Overlay::rename_in_scratch(const Place& from, const Place& to) {
  const std::string source = make_room(from.path);
  const std::string destination = make_room(to.path);
  if (from.is_folder() && !from.in_scratch) marks_.add_all();
  if (fs::exists(fs::symlink_status(source))) {
    check(std::rename(source.c_str(), destination.c_str()));
  } else {
    fs::remove(destination);
  }
  view_.move(from.path, to.path);
}

void Overlay::rename(const Place& from, const Place& to, unsigned flags) {
  if (from.error == 0 && to.error != 0) throw CallError{to.error};
  require_existing(from);
  check_parent(from);
  check_parent(to);
  if (from.is_folder()) forget_folder(from);
  if (to.is_folder()) forget_folder(to);
  const bool completes_download = is_direct(from) && !view_.is_open(from.path) && !to.in_scratch &&
                                  view_.origin_of(to.path) == to.path &&
                                  parent_of(from.path) == parent_of(to.path);
  if (is_direct(from) && (is_direct(to) || completes_download)) {
    if (completes_download && !to.exists()) added_.insert(to.path);
    fs::create_directories(parent_of(to.path));
    return check(renameat2(AT_FDCWD, from.real.c_str(), AT_FDCWD, to.path.c_str(), flags));
  }

  if ((flags & ~RENAME_NOREPLACE) != 0) throw CallError{EINVAL};
  if (to.exists() && flags != 0) throw CallError{EEXIST};
  if (from.path == to.path) return;
  if (is_within(to.path, from.path)) throw CallError{EINVAL};
  if (is_within(from.path, to.path)) throw CallError{ENOTEMPTY};
  if (to.exists() && to.is_folder() != from.is_folder())
    throw CallError{to.is_folder() ? EISDIR : ENOTDIR};
  if (to.is_folder() && !view_.is_empty(to.path)) throw CallError{ENOTEMPTY};
  if (is_direct(from) || is_direct(to)) return move_across(from, to);
  rename_in_scratch(from, to);
  // The program has saved a profile through our library.
  if (from.in_scratch && is_own_temporary(from.path)) deliver(to.path);
}

void Overlay::move_across(const Place& from, const Place& to) {
  const std::string destination = is_direct(to) ? to.path : make_room(to.path);
  fs::create_directories(from.is_folder() ? destination : parent_of(destination));
  if (from.is_folder()) {
    for (const FolderEntry& entry : view_.list(from.path)) {
      if (entry.name == "." || entry.name == "..") continue;
      move_across(view_.look_up(from.path + '/' + entry.name),
                  view_.look_up(to.path + '/' + entry.name));
    }
  } else {
    const std::string copy = destination + ".memprof-copy";
    copy_entry(from, copy, true);
    check(std::rename(copy.c_str(), destination.c_str()));
  }
  take_away(from);
}

void Overlay::deliver(const std::string& path) {
  fs::create_directories(parent_of(path));
  write_file(path, read_bytes(view_.scratch_path(path), gib));
  mark(path);
  delivered_.insert(path);
}

void Overlay::deliver_notes() {
  for (const std::string& repository : repositories_) {
    std::error_code error;
    for (const auto& entry :
         fs::recursive_directory_iterator(view_.scratch_path(repository), error)) {
      const std::string path = view_.path_of(entry.path());
      if (entry.is_regular_file(error) && is_repository_note(path)) deliver(path);
    }
  }
}

bool Overlay::withholds(const std::string& path) const {
  return !delivered_.contains(path) && !is_repository_note(path) &&
         !is_unchanged(view_.scratch_path(path), path);
}

}  // namespace memprof::sandbox

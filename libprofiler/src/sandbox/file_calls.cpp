#include "sandbox/file_calls.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstring>
#include <fstream>

#include "base/units.hpp"

namespace memprof::sandbox {
namespace {

// Later than the oldest C library that memprof is built for.
constexpr long faccessat2_call = 439;
constexpr long fchmodat2_call = 452;

constexpr int none = -1;

std::string descriptor_link(const SystemCall& call, int descriptor) {
  return call.proc_path(descriptor == AT_FDCWD ? "cwd" : "fd/" + std::to_string(descriptor));
}

/// From a line such as "pos: 3" of a file in /proc.
long number_in(const std::string& file, std::string_view key) {
  std::ifstream lines(file);
  std::string word;
  long number = 0;
  while (lines >> word && word != key) {
  }
  return lines >> number ? number : 0;
}

void lead_to(SystemCall& call, int argument, const Place& place, const std::string& real) {
  if (place.diverges || real != place.path) call.point_to(argument, real);
}

void lead_read(SystemCall& call, int argument, const Place& place) {
  if (!place.diverges || place.descriptor_mode) return;
  if (!place.exists()) return call.answer(-(place.error != 0 ? place.error : ENOENT));
  call.point_to(argument, place.real);
}

/// As getdents64 gives it. `next` is the position of the entry after it.
std::string record_of(const FolderEntry& entry, std::size_t next) {
  constexpr std::size_t header_bytes = offsetof(dirent64, d_name);
  const auto size =
      round_up(std::ssize(entry.name) + std::int64_t{header_bytes} + 1, alignof(dirent64));
  const dirent64 header{.d_ino = entry.inode,
                        .d_off = static_cast<off64_t>(next),
                        .d_reclen = static_cast<unsigned short>(size),
                        .d_type = entry.type};
  std::string record =
      std::string(reinterpret_cast<const char*>(&header), header_bytes) + entry.name;
  record.resize(size);
  return record;
}

}  // namespace

struct FileCalls::Row {
  /// The indices of the arguments that name a file. With no path, the descriptor is the file.
  struct Name {
    int folder = none;
    int path = none;
  };

  enum class Link : std::uint8_t {
    followed,  ///< Unless the flags say otherwise.
    itself,
    entry,  ///< As `itself`, even before a slash: the call makes, removes or renames that name.
  };

  long number;
  void (FileCalls::*handle)(SystemCall&, const Row&);
  Name name;
  Link link = Link::followed;
  /// The argument that has its AT_ flags, or those of open(2) or renameat2(2).
  int flags = none;
  /// The new name of a link or a rename.
  Name second;
  /// For a call on a descriptor: its twin, which takes a path in that place.
  long by_path = 0;
};

std::span<const FileCalls::Row> FileCalls::rows() {
  using enum Row::Link;
  using Name = Row::Name;
  using F = FileCalls;
  constexpr Name path{.path = 0};
  constexpr Name at{.folder = 0, .path = 1};
  constexpr Name descriptor{.folder = 0};
  static constexpr auto all = std::to_array<Row>({
      {SYS_newfstatat, &F::stat, at, followed, 3},
      {SYS_openat, &F::open, at, followed, 2},
      {SYS_stat, &F::stat, path},
      {SYS_lstat, &F::stat, path, itself},
      {SYS_statx, &F::stat, at, followed, 2},
      {SYS_open, &F::open, path, followed, 1},
      {SYS_creat, &F::open, path},
      {SYS_getdents64, &F::list, descriptor},
      {SYS_getcwd, &F::get_folder, {}},
      {SYS_readlink, &F::read_link, path, itself},
      {SYS_readlinkat, &F::read_link, at, itself},

      {SYS_access, &F::read, path},
      {SYS_faccessat, &F::read, at},
      {faccessat2_call, &F::read, at, followed, 3},
      {SYS_chdir, &F::read, path},
      {SYS_execve, &F::read, path},
      {SYS_execveat, &F::read, at, followed, 4},
      {SYS_statfs, &F::read, path},
      {SYS_getxattr, &F::read, path},
      {SYS_lgetxattr, &F::read, path, itself},
      {SYS_listxattr, &F::read, path},
      {SYS_llistxattr, &F::read, path, itself},
      {SYS_inotify_add_watch, &F::read, {.path = 1}},

      {SYS_truncate, &F::change, path},
      {SYS_chmod, &F::change, path},
      {SYS_fchmodat, &F::change, at},
      {fchmodat2_call, &F::change, at, followed, 3},
      {SYS_chown, &F::change, path},
      {SYS_lchown, &F::change, path, itself},
      {SYS_fchownat, &F::change, at, followed, 4},
      {SYS_utime, &F::change, path},
      {SYS_utimes, &F::change, path},
      {SYS_futimesat, &F::change, at},
      {SYS_utimensat, &F::change, at, followed, 3},
      {SYS_setxattr, &F::change, path},
      {SYS_lsetxattr, &F::change, path, itself},
      {SYS_removexattr, &F::change, path},
      {SYS_lremovexattr, &F::change, path, itself},
      {SYS_fchmod, &F::change, descriptor, followed, none, {}, SYS_chmod},
      {SYS_fchown, &F::change, descriptor, followed, none, {}, SYS_chown},
      {SYS_fsetxattr, &F::change, descriptor, followed, none, {}, SYS_setxattr},
      {SYS_fremovexattr, &F::change, descriptor, followed, none, {}, SYS_removexattr},

      {SYS_mkdir, &F::create, path, entry},
      {SYS_mkdirat, &F::create, at, entry},
      {SYS_mknod, &F::create, path, entry},
      {SYS_mknodat, &F::create, at, entry},
      {SYS_symlink, &F::create, {.path = 1}, entry},
      {SYS_symlinkat, &F::create, {1, 2}, entry},
      {SYS_link, &F::link, path, entry, none, {.path = 1}},
      {SYS_linkat, &F::link, at, entry, 4, {2, 3}},
      {SYS_unlink, &F::remove, path, entry},
      {SYS_rmdir, &F::remove, path, entry},
      {SYS_unlinkat, &F::remove, at, entry, 2},
      {SYS_rename, &F::rename, path, entry, none, {.path = 1}},
      {SYS_renameat, &F::rename, at, entry, none, {2, 3}},
      {SYS_renameat2, &F::rename, at, entry, 4, {2, 3}},
  });
  return all;
}

std::vector<Trap> FileCalls::traps() {
  std::vector<Trap> traps;
  for (const Row& row : rows()) {
    Trap& trap = traps.emplace_back(Trap{.number = row.number});
    // That is how C libraries make fstat, which needs no help.
    if (row.handle == &FileCalls::stat && row.flags != none)
      trap = {row.number, Trap::When::lacks_bits, row.flags, AT_EMPTY_PATH};
  }
  return traps;
}

bool FileCalls::handle(SystemCall& call) {
  const auto row = std::ranges::find(rows(), call.number(), &Row::number);
  if (row == rows().end()) return false;
  (this->*row->handle)(call, *row);
  return true;
}

void FileCalls::forget(pid_t thread) {
  listings_.erase(listings_.lower_bound({thread, 0}), listings_.lower_bound({thread + 1, 0}));
}

Place resolve_for(const SystemCall& call, FileView& view, int folder, const std::string& path,
                  bool follow_last_link) {
  if (path.starts_with('/')) return view.resolve(path, follow_last_link, call.thread());
  const std::string real_base = link_target(descriptor_link(call, folder));
  if (!real_base.starts_with('/')) throw CallError{real_base.empty() ? EBADF : ENOTDIR};
  const std::string base = view.path_of(real_base);
  Place place = view.resolve(base + '/' + path, follow_last_link, call.thread());
  place.diverges |= base != real_base;
  return place;
}

Place FileCalls::place_of(const SystemCall& call, const Row& row, bool second) {
  const Row::Name& name = second ? row.second : row.name;
  const int folder = name.folder == none ? AT_FDCWD : call.integer(name.folder);
  const int flags = row.flags == none || second ? 0 : call.integer(row.flags);
  const bool opens = row.handle == &FileCalls::open;
  const bool has_path = name.path != none && call.argument(name.path) != 0;
  std::string path = has_path ? call.read_path(call.argument(name.path)) : "";
  if (path.empty()) {
    const bool means_descriptor = has_path ? !opens && (flags & AT_EMPTY_PATH) != 0
                                           : row.handle == &FileCalls::change && folder >= 0;
    if (!means_descriptor) throw CallError{has_path ? ENOENT : EFAULT};
    return view_.resolve(descriptor_link(call, folder), true, call.thread());
  }
  bool follows = row.link == Row::Link::followed && (flags & AT_SYMLINK_NOFOLLOW) == 0;
  if (opens) follows = (flags & O_NOFOLLOW) == 0 && (~flags & (O_CREAT | O_EXCL)) != 0;
  if (row.handle == &FileCalls::link) follows = (flags & AT_SYMLINK_FOLLOW) != 0;
  while (row.link == Row::Link::entry && path.size() > 1 && path.ends_with('/')) path.pop_back();
  return resolve_for(call, view_, folder, path, follows);
}

void FileCalls::read(SystemCall& call, const Row& row) {
  lead_read(call, row.name.path, place_of(call, row));
}

// Python's imports, among others, tell by a folder's time that it has a new file.
void FileCalls::stat(SystemCall& call, const Row& row) {
  const Place place = place_of(call, row);
  lead_read(call, row.name.path, place);
  struct stat changed{};
  if (!place.is_folder() || place.in_scratch ||
      lstat(view_.scratch_path(place.path).c_str(), &changed) != 0)
    return;
  const std::uint64_t time =
      row.number == SYS_statx ? call.argument(4) + offsetof(struct statx, stx_mtime)
                              : call.argument(row.name.path + 1) + offsetof(struct stat, st_mtim);
  call.on_return([&call, time, now = changed.st_mtim](long result) {
    call.write_bytes(time, {reinterpret_cast<const char*>(&now), sizeof now});
    return result;
  });
}

void FileCalls::read_link(SystemCall& call, const Row& row) {
  // With no path, it reads the link that a descriptor stands for.
  if (call.read_bytes(call.argument(row.name.path), 1)[0] == '\0') return;
  const Place place = place_of(call, row);
  const std::string target = is_within(place.path, "/proc") ? link_target(place.real) : "";
  if (view_.path_of(target) == target) return lead_read(call, row.name.path, place);
  const std::string shown = view_.path_of(target).substr(0, call.argument(row.name.path + 2));
  call.write_bytes(call.argument(row.name.path + 1), shown);
  call.answer(std::ssize(shown));
}

void FileCalls::open(SystemCall& call, const Row& row) {
  const int flags = row.flags == none ? O_CREAT | O_WRONLY | O_TRUNC : call.integer(row.flags);
  const Place place = place_of(call, row);
  if ((flags & writing_flags) == 0 || (flags & O_PATH) != 0)
    return lead_read(call, row.name.path, place);
  // As /dev/stdout: what is open for writing is in the scratch layer, or was handed in by the user.
  if ((place.descriptor_mode.value_or(0) & S_IWUSR) != 0) return;
  lead_to(call, row.name.path, place, overlay_.open_for_writing(place, flags));
}

void FileCalls::change(SystemCall& call, const Row& row) {
  const Place place = place_of(call, row);
  const std::string real = overlay_.change(place);
  // That is a file with no name, which only the descriptor reaches.
  if (place.descriptor_mode && is_within(real, "/proc")) return;
  if (row.by_path != 0) call.set_number(row.by_path);
  lead_to(call, row.by_path != 0 ? row.name.folder : row.name.path, place, real);
}

void FileCalls::create(SystemCall& call, const Row& row) {
  const Place place = place_of(call, row);
  if (row.number != SYS_symlink && row.number != SYS_symlinkat)
    return lead_to(call, row.name.path, place, overlay_.create(place));
  const std::string target = call.read_path(call.argument(0));
  const Place pointee = view_.resolve(parent_of(place.path) + '/' + target, false, call.thread());
  lead_to(call, row.name.path, place, overlay_.create_link(place, target, pointee));
}

void FileCalls::link(SystemCall& call, const Row& row) {
  const Place from = place_of(call, row);
  const Place to = place_of(call, row, true);
  lead_to(call, row.second.path, to, overlay_.create(to));
  const std::string source = overlay_.link_source(from, to);
  if (!is_within(source, "/proc")) lead_to(call, row.name.path, from, source);
}

void FileCalls::remove(SystemCall& call, const Row& row) {
  const int flags = row.flags == none ? 0 : call.integer(row.flags);
  overlay_.remove(place_of(call, row), row.number == SYS_rmdir || (flags & AT_REMOVEDIR) != 0);
  call.answer(0);
}

void FileCalls::rename(SystemCall& call, const Row& row) {
  overlay_.rename(place_of(call, row), place_of(call, row, true),
                  row.flags == none ? 0 : call.integer(row.flags));
  call.answer(0);
}

void FileCalls::get_folder(SystemCall& call, const Row&) {
  const std::string real = link_target(descriptor_link(call, AT_FDCWD));
  const std::string path = view_.path_of(real);
  if (path == real) return;
  if (path.size() >= call.argument(1)) throw CallError{ERANGE};
  call.write_bytes(call.argument(0), {path.c_str(), path.size() + 1});
  call.answer(std::ssize(path) + 1);
}

// The descriptor's own position counts the entries given so far, so rewinddir and seekdir work.
void FileCalls::list(SystemCall& call, const Row&) {
  const int descriptor = call.integer(0);
  const std::string folder = view_.path_of(link_target(descriptor_link(call, descriptor)));
  const bool has_changes = folder.starts_with('/') && view_.has_changes(folder);
  const auto is_on_it = [&](const auto& listing) { return listing.first.second == descriptor; };
  if (!has_changes && std::ranges::none_of(listings_, is_on_it)) return;
  const std::pair<pid_t, int> key(number_in(call.proc_path("status"), "Tgid:"), descriptor);
  auto next = static_cast<std::size_t>(
      number_in(call.proc_path("fdinfo/" + std::to_string(descriptor)), "pos:"));
  if (next == 0) listings_.erase(key);
  if (next == 0 && has_changes) listings_[key] = view_.list(folder);
  // A listing that the kernel began, before the folder had changes, is the kernel's to end.
  const auto listing = listings_.find(key);
  if (listing == listings_.end()) return;

  std::string records;
  for (const auto room = static_cast<unsigned>(call.argument(2)); next < listing->second.size();) {
    const std::string record = record_of(listing->second[next], next + 1);
    if (records.size() + record.size() > room && records.empty()) throw CallError{EINVAL};
    if (records.size() + record.size() > room) break;
    records += record;
    ++next;
  }
  call.write_bytes(call.argument(1), records);
  if (records.empty()) return call.answer(0);
  call.set_number(SYS_lseek);
  call.set_argument(1, next);
  call.set_argument(2, SEEK_SET);
  call.on_return([size = std::ssize(records)](long) { return size; });
}

}  // namespace memprof::sandbox

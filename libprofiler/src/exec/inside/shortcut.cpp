// Preloaded, after all else, into a sandboxed program. It stands in for the C library's open and
// stat, as sandbox/shortcut.hpp describes.
#include "sandbox/shortcut.hpp"

#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

namespace {

using namespace memprof::sandbox;

const Marks* marks = nullptr;

[[gnu::constructor]] void map_marks() {
  const char* path = std::getenv(marks_variable);
  const int file = path != nullptr ? openat(AT_FDCWD, path, O_RDONLY | O_CLOEXEC) : -1;
  if (file < 0) return;
  void* memory = mmap(nullptr, sizeof(Marks), PROT_READ, MAP_SHARED, file, 0);
  if (memory != MAP_FAILED) marks = static_cast<const Marks*>(memory);
  close(file);
}

/// Whether the kernel's own answer, which it leaves in `status`, is the program's too.
bool is_untouched(const char* path, struct stat* status, int flags) {
  if (marks == nullptr || path == nullptr || path[0] != '/') return false;
  const int error = errno;
  const bool exists = syscall(SYS_newfstatat, shortcut_descriptor, path, status, flags) == 0;
  errno = error;
  return exists && !marks->has(status->st_ino);
}

int get_status(const char* path, struct stat* status, int flags) {
  if (is_untouched(path, status, flags)) return 0;
  return static_cast<int>(syscall(SYS_newfstatat, AT_FDCWD, path, status, flags));
}

}  // namespace

// Each is exported under the C library's names, whose declarations differ among its versions.
#define MEMPROF_EXPORT_AS(function, name)                    \
  extern "C" decltype(function) exported_as##name asm(#name) \
      __attribute__((alias(#function), visibility("default")))

extern "C" {

static int open_file(const char* path, int flags, mode_t mode) {
  struct stat status{};
  const bool is_direct = (flags & writing_flags) == 0 &&
                         is_untouched(path, &status, flags & O_NOFOLLOW ? AT_SYMLINK_NOFOLLOW : 0);
  return openat(is_direct ? shortcut_descriptor : AT_FDCWD, path, flags, mode);
}

static int file_status(const char* path, struct stat* status) {
  return get_status(path, status, 0);
}

static int link_status(const char* path, struct stat* status) {
  return get_status(path, status, AT_SYMLINK_NOFOLLOW);
}

// What programs that were built for glibc before 2.33 call, as conda's and uv's Pythons are.
static int old_file_status(int, const char* path, struct stat* status) {
  return file_status(path, status);
}

static int old_link_status(int, const char* path, struct stat* status) {
  return link_status(path, status);
}

}  // extern "C"

MEMPROF_EXPORT_AS(open_file, open);
MEMPROF_EXPORT_AS(open_file, open64);
MEMPROF_EXPORT_AS(file_status, stat);
MEMPROF_EXPORT_AS(file_status, stat64);
MEMPROF_EXPORT_AS(link_status, lstat);
MEMPROF_EXPORT_AS(link_status, lstat64);
MEMPROF_EXPORT_AS(old_file_status, __xstat);
MEMPROF_EXPORT_AS(old_file_status, __xstat64);
MEMPROF_EXPORT_AS(old_link_status, __lxstat);
MEMPROF_EXPORT_AS(old_link_status, __lxstat64);

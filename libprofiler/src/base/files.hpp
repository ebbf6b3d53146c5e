// Reading text files as people save them, and writing files without ever leaving half of one.
#pragma once

#include <unistd.h>

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

namespace memprof {

/// Owns a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }
  int get() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }

 private:
  int number_;
};

/// A new folder, which is removed with all that it holds.
class TemporaryFolder {
 public:
  /// Its name starts with `stem`, and an empty `parent` is $TMPDIR. Throws RunError.
  explicit TemporaryFolder(const std::string& stem = "memprof-",
                           const std::filesystem::path& parent = {});
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();
  const std::filesystem::path& path() const { return path_; }
  /// It is then not removed.
  void keep() { is_kept_ = true; }

 private:
  std::filesystem::path path_;
  bool is_kept_ = false;
};

/// A regular one. False where that cannot be told.
bool is_file(const std::filesystem::path& path);

/// Throws InputError.
Descriptor open_for_reading(const std::filesystem::path& path);

/// False on an error, with errno set.
bool write_all(int descriptor, std::string_view bytes);

/// UTF-8 without a byte-order mark, from UTF-8 or from UTF-16 that has one. Throws InputError.
std::string decode_text(std::string bytes);

/// Of a file or a pipe. Throws InputError past `limit_bytes`.
std::string read_bytes(const std::filesystem::path& path, std::int64_t limit_bytes);

/// The decoded text of a file or a pipe. Throws InputError past `limit_bytes`.
std::string read_text(const std::filesystem::path& path, std::int64_t limit_bytes);

/// Throws InputError if write_file could not write `path`, or RunError if its disk is full.
void check_writable(const std::filesystem::path& path);

/// Writes to a temporary name and renames that, through any symbolic link. A device or a pipe is
/// written in place. Throws RunError.
void write_file(const std::filesystem::path& path, std::string_view bytes);

/// Whether it has a name that write_file gives a file until that is whole.
bool is_own_temporary(const std::filesystem::path& path);

}  // namespace memprof

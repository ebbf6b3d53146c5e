#include "base/files.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <iconv.h>
#include <sys/stat.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstring>

#include "base/text.hpp"
#include "base/units.hpp"
#include "memprof/error.hpp"

namespace memprof {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view temporary_stem = ".memprof-";

std::string failure(std::string_view verb, const fs::path& path, int error = errno) {
  return fmt::format("cannot {} {}: {}", verb, in_quotes(path.string()), std::strerror(error));
}

std::string from_utf16(std::string bytes) {
  std::string text(bytes.size() * 2, '\0');
  char* in = bytes.data();
  char* out = text.data();
  std::size_t in_left = bytes.size();
  std::size_t out_left = text.size();
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<std::intptr_t>(converter) == -1) {
    throw InputError("it is UTF-16, which this system cannot convert; save it as UTF-8");
  }
  iconv(converter, &in, &in_left, &out, &out_left);
  iconv_close(converter);
  if (in_left > 0) throw InputError("it looks like UTF-16 but is not valid; save it as UTF-8");
  text.resize(text.size() - out_left);
  return text;
}

bool is_special(const fs::path& path) {
  std::error_code ignored;
  return fs::is_other(path, ignored);
}

fs::path through_links(fs::path path) {
  std::error_code error;
  for (int depth = 0; depth < 40 && fs::is_symlink(path, error); ++depth) {
    path = path.parent_path() / fs::read_symlink(path, error);
  }
  return path;
}

/// A new file beside `target`, removed unless it has been renamed.
struct Temporary {
  explicit Temporary(const fs::path& target)
      : path(target.parent_path() / fmt::format("{}{}-{}.tmp", temporary_stem, getpid(), ++count)),
        file(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)) {}
  Temporary(const Temporary&) = delete;
  Temporary& operator=(const Temporary&) = delete;
  ~Temporary() {
    if (file) unlink(path.c_str());
  }

  static inline std::atomic<int> count;
  fs::path path;
  Descriptor file;
};

}  // namespace

TemporaryFolder::TemporaryFolder(const std::string& stem, const fs::path& parent) {
  std::error_code error;
  const fs::path folder = parent.empty() ? fs::temp_directory_path(error) : parent;
  if (error) throw RunError("cannot use the folder that TMPDIR names: " + error.message());
  std::string name = fs::absolute(folder) / (stem + "XXXXXX");
  if (mkdtemp(name.data()) == nullptr)
    throw RunError(fmt::format("cannot create {}: {}; TMPDIR names another disk", in_quotes(name),
                               std::strerror(errno)));
  path_ = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code error;
  if (!is_kept_) fs::remove_all(path_, error);
}

bool is_file(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

Descriptor open_for_reading(const fs::path& path) {
  Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) throw InputError(failure("read", path));
  return file;
}

bool write_all(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(descriptor, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) bytes.remove_prefix(written);
  }
  return true;
}

std::string decode_text(std::string bytes) {
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF"))
    return from_utf16(std::move(bytes));
  if (bytes.starts_with("\xEF\xBB\xBF")) bytes.erase(0, 3);
  return bytes;
}

std::string read_bytes(const fs::path& path, std::int64_t limit_bytes) {
  const Descriptor file = open_for_reading(path);
  const auto check_size = [&](std::int64_t size) {
    if (size <= limit_bytes) return;
    throw InputError(fmt::format("{} is larger than the limit of {}", in_quotes(path.string()),
                                 format_size(limit_bytes)));
  };
  struct stat status{};
  if (fstat(file.get(), &status) == 0) check_size(status.st_size);

  std::string bytes;
  bytes.reserve(status.st_size);
  std::array<char, 65536> buffer{};
  while (const ssize_t count = read(file.get(), buffer.data(), buffer.size())) {
    if (count < 0 && errno != EINTR) throw InputError(failure("read", path));
    if (count > 0) bytes.append(buffer.data(), count);
    check_size(std::ssize(bytes));
  }
  return bytes;
}

std::string read_text(const fs::path& path, std::int64_t limit_bytes) {
  std::string bytes = read_bytes(path, limit_bytes);
  try {
    return decode_text(std::move(bytes));
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: {}", in_quotes(path.string()), error.what()));
  }
}

void check_writable(const fs::path& path) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (path.empty()) throw InputError("the output file's name is empty");
  if (fs::is_directory(status) || !path.has_filename()) {
    throw InputError(failure("write", path, EISDIR));
  }
  if (!fs::status_known(status)) throw InputError(failure("write", path, error.value()));
  if (fs::exists(status) && access(path.c_str(), W_OK) != 0) {
    throw InputError(failure("write", path));
  }
  if (fs::is_other(status)) return;
  const Temporary probe(through_links(path));
  if (probe.file && write_all(probe.file.get(), "\n")) return;
  if (errno == ENOSPC || errno == EDQUOT || errno == EFBIG) throw RunError(failure("write", path));
  throw InputError(failure("write", path));
}

void write_file(const fs::path& path, std::string_view bytes) {
  if (is_special(path)) {
    const Descriptor file(open(path.c_str(), O_WRONLY | O_CLOEXEC));
    if (!file || !write_all(file.get(), bytes)) throw RunError(failure("write", path));
    return;
  }
  const fs::path target = through_links(path);
  const Temporary temporary(target);
  const int file = temporary.file.get();
  struct stat old{};
  if (temporary.file && stat(target.c_str(), &old) == 0) fchmod(file, old.st_mode & 0777);
  if (!temporary.file || !write_all(file, bytes) || fsync(file) != 0 ||
      rename(temporary.path.c_str(), target.c_str()) != 0) {
    throw RunError(failure("write", path));
  }
}

bool is_own_temporary(const fs::path& path) {
  return path.filename().string().starts_with(temporary_stem) && path.extension() == ".tmp";
}

}  // namespace memprof

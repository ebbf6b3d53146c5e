#include "cli/top/recorder.hpp"

#include <fcntl.h>

#include <cerrno>
#include <cstring>

#include "base/text.hpp"
#include "cli/top/output/snapshot_json.hpp"
#include "memprof/error.hpp"

namespace memprof::top {

/// A snapshot names its back end within so many bytes.
constexpr std::size_t opening_bytes = 256;

Recorder::Recorder(std::string path, bool is_demo) : path_(std::move(path)) {
  std::error_code error;
  const auto size = static_cast<off_t>(std::filesystem::file_size(path_, error));
  if (error) check_writable(path_);
  if (error || size == 0) return;
  const Descriptor old = open_for_reading(path_);
  const std::string expected = std::string(R"({"format":")") + snapshot_format + '"';
  std::string start(opening_bytes, '\0');
  char last = 0;
  if (pread(old.get(), start.data(), start.size(), 0) < 0 || !start.starts_with(expected) ||
      pread(old.get(), &last, 1, size - 1) != 1) {
    throw InputError(in_quotes(path_) + " exists and is not a recording; --record would add to it");
  }
  if ((start.find(R"("backend":"demo")") != std::string::npos) != is_demo) {
    throw InputError(in_quotes(path_) +
                     (is_demo ? " is a real recording" : " is a recording of --demo") +
                     ", and simulated samples must not mix with real ones; choose another file");
  }
  needs_line_end_ = last != '\n';
}

void Recorder::write(const Snapshot& snapshot) {
  const auto fail = [&](int error) {
    throw RunError("cannot write " + in_quotes(path_) + ": " + std::strerror(error) +
                   "; the samples written so far (" + std::to_string(written_) + ") are kept");
  };
  if (!file_)
    file_ = Descriptor(open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  if (!file_) fail(errno);
  const off_t end = lseek(file_.get(), 0, SEEK_END);
  if (!write_all(file_.get(), (needs_line_end_ ? "\n" : "") + to_json_line(snapshot))) {
    const int error = errno;
    // A device or a pipe cannot be cut back, and readers pass over a cut line anyway.
    if (end >= 0) std::ignore = ftruncate(file_.get(), end);
    fail(error);
  }
  needs_line_end_ = false;
  ++written_;
}

}  // namespace memprof::top

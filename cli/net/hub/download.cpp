#include "cli/net/hub/download.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <cstring>

#include "base/files.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "cli/console/progress.hpp"
#include "memprof/error.hpp"

namespace memprof::hub {
namespace {

namespace fs = std::filesystem;

/// In a row, with no byte gained.
constexpr int most_failures = 3;

class PartialFile {
 public:
  explicit PartialFile(const Download& file)
      : download_(file),
        path_(file.target.string() + ".incomplete"),
        file_(open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666)) {
    if (!file_) fail();
    bytes_ = lseek(file_.get(), 0, SEEK_END);
    if (bytes_ > file.bytes) restart();
    const auto free_bytes = static_cast<std::int64_t>(fs::space(path_).available);
    if (free_bytes < file.bytes - bytes_) {
      throw RunError(fmt::format("{} needs {} more, and {} has {} free; HF_HOME moves the cache",
                                 file.name, format_size(file.bytes - bytes_),
                                 in_quotes(path_.parent_path().string()), format_size(free_bytes)));
    }
  }

  std::int64_t bytes() const { return bytes_; }

  /// Before the first piece of a response's body.
  void begin(const net::Response& response) {
    if (response.status != 206) {
      restart();
    } else if (!response.header("content-range").starts_with(fmt::format("bytes {}-", bytes_))) {
      restart();
      throw net::NetworkError("the server resumed at the wrong place");
    }
  }

  void append(std::string_view piece) {
    if (std::ssize(piece) > download_.bytes - bytes_) {
      restart();
      throw RunError(fmt::format("{} is longer than the {} bytes that the hub announced",
                                 download_.name, download_.bytes));
    }
    if (!write_all(file_.get(), piece)) fail();
    bytes_ += std::ssize(piece);
  }

  void finish() {
    if (fsync(file_.get()) != 0 || rename(path_.c_str(), download_.target.c_str()) != 0) fail();
  }

 private:
  void restart() {
    if (ftruncate(file_.get(), 0) != 0) fail();
    bytes_ = 0;
  }
  [[noreturn]] void fail() const {
    throw RunError(
        fmt::format("cannot write {}: {}", in_quotes(path_.string()), std::strerror(errno)));
  }

  const Download& download_;
  fs::path path_;
  Descriptor file_;
  std::int64_t bytes_ = 0;
};

}  // namespace

net::Response download(const net::Http& http, const Download& file) {
  PartialFile partial(file);
  cli::ProgressLine progress;
  const std::string task = fmt::format("Downloading {} ({})", file.name, format_size(file.bytes));
  std::int64_t shown_step = -1;
  std::int64_t furthest = partial.bytes();
  net::Response response{.status = 200};
  for (int failures = 0; partial.bytes() < file.bytes;) {
    std::string problem = "the server sent less than it announced";
    bool begun = false;
    try {
      response =
          http.get(file.url, partial.bytes(), [&](const net::Response& r, std::string_view piece) {
            if (!std::exchange(begun, true)) partial.begin(r);
            partial.append(piece);
            const std::int64_t step = partial.bytes() / (4 * mib);
            if (std::exchange(shown_step, step) == step) return;
            progress.show(static_cast<double>(partial.bytes()) / static_cast<double>(file.bytes),
                          task, format_size(partial.bytes()));
          });
      if (response.status / 100 != 2) return response;
    } catch (const net::NetworkError& error) {
      problem = error.what();
    }
    failures = partial.bytes() > furthest ? 0 : failures + 1;
    furthest = std::max(furthest, partial.bytes());
    if (failures == most_failures) {
      throw RunError(
          fmt::format("the download of {} stopped at {} of {} bytes ({}); run the same "
                      "command again to resume",
                      file.name, partial.bytes(), file.bytes, problem));
    }
  }
  partial.finish();
  return response;
}

}  // namespace memprof::hub

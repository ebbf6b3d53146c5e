// A log in a file or a pipe.
#include <cerrno>
#include <cstring>

#include "base/files.hpp"
#include "base/text.hpp"
#include "cli/top/formats/log_reader.hpp"
#include "cli/top/sources/source.hpp"
#include "memprof/error.hpp"

namespace memprof::top {
namespace {

class ReplaySource : public Source {
 public:
  explicit ReplaySource(std::string path)
      : path_(std::move(path)), reader_([this] { return read_piece(); }) {}

  Traits traits() const override { return {.backend = "replay", .origin = path_, .live = false}; }

  std::optional<Snapshot> read() override {
    if (!file_) file_ = open_for_reading(path_);
    try {
      return reader_.next();
    } catch (const InputError& error) {
      throw InputError("cannot replay " + in_quotes(path_) + ": " + error.what());
    }
  }

 private:
  std::string read_piece() const {
    std::string piece(64 * kib, '\0');
    ssize_t count = 0;
    while ((count = ::read(file_.get(), piece.data(), piece.size())) < 0) {
      if (errno != EINTR) throw InputError(std::strerror(errno));
    }
    piece.resize(count);
    return piece;
  }

  std::string path_;
  Descriptor file_;
  LogReader reader_;
};

}  // namespace

std::unique_ptr<Source> make_replay_source(const std::string& path) {
  return std::make_unique<ReplaySource>(path);
}

}  // namespace memprof::top

// Reads a log in any of the formats that `replay` takes, a sample at a time.
#pragma once

#include <functional>
#include <memory>

#include "cli/top/formats/log_parser.hpp"

namespace memprof::top {

class LogReader {
 public:
  /// Gives the next piece of the log, or nothing at its end.
  using Read = std::function<std::string()>;

  explicit LogReader(Read read) : read_(std::move(read)) {}

  /// Unset after the last sample. Throws InputError, also for a log that has none.
  std::optional<Snapshot> next();

 private:
  bool fill();
  std::optional<Line> next_line();
  void choose_parser(const Line& line);
  std::optional<Snapshot> parse_one();
  [[noreturn]] void refuse() const;

  Read read_;
  std::string buffer_;
  std::size_t position_ = 0;
  std::int64_t line_number_ = 0;
  bool exhausted_ = false;
  bool finished_ = false;
  std::unique_ptr<LogParser> parser_;
  /// The first line that looked like a row while there was no header.
  std::string headless_row_;
  std::int64_t headless_rows_ = 0;
  /// The last line of text before it, and whether that has a cell for each of the row's.
  std::string line_above_;
  bool has_unknown_header_ = false;
  /// One sample is held back, so that what is wrong with the log's end can be said on it.
  std::optional<Snapshot> held_;
};

/// Every sample of a log that is in memory. Throws InputError.
std::vector<Snapshot> read_log(std::string text);

}  // namespace memprof::top

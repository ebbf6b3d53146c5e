#include "cli/top/formats/log_reader.hpp"

#include <algorithm>
#include <utility>

#include "base/cells.hpp"
#include "base/files.hpp"
#include "base/text.hpp"
#include "cli/top/formats/dmon.hpp"
#include "cli/top/formats/exposition.hpp"
#include "cli/top/formats/npu_smi.hpp"
#include "cli/top/formats/scan.hpp"
#include "cli/top/formats/smi/smi_csv.hpp"
#include "cli/top/formats/smi/smi_dmon.hpp"
#include "cli/top/output/snapshot_json.hpp"
#include "memprof/error.hpp"

namespace memprof::top {
namespace {

constexpr std::size_t longest_line = 16 * mib;
constexpr std::size_t largest_utf16_log = 256 * mib;

/// JSON lines, or one snapshot spread over many.
class RecordingParser : public LogParser {
 public:
  std::optional<Snapshot> add(const Line& line) override {
    const std::string_view text = trimmed(line.text);
    if (!spread_.empty() || (text == "{" && !started_)) {
      if (spread_.size() > longest_line) throw InputError("it is too large for a snapshot");
      spread_.append(text) += '\n';
      return {};
    }
    if (text.empty()) return {};
    try {
      Snapshot sample = parse_snapshot(text);
      for (const std::string& problem : std::exchange(problems_, {}).warnings) sample.warn(problem);
      started_ = true;
      return sample;
    } catch (const InputError& error) {
      if (!started_) throw InputError(at_line(line, error.what()));
      problems_.warn(line.ended ? at_line(line, std::string(error.what()) + "; left out")
                                : cut_line);
      return {};
    }
  }

  Snapshot finish() override { return spread_.empty() ? problems_ : parse_snapshot(spread_); }

 private:
  bool started_ = false;
  std::string spread_;
  Snapshot problems_;
};

bool looks_like_row(std::string_view text) {
  const std::vector<std::string_view> words = words_of(text);
  if (words.size() > 2 && words[0] == "GPU" && whole_number(words[1])) return true;
  const std::vector<std::string> cells = split_cells(text, ',');
  const auto numbers = std::ranges::count_if(cells, [](const std::string& cell) {
    return words_of(cell).size() <= 2 &&
           (number(before(cell, " ")) || cell == "[N/A]" || read_timestamp(cell));
  });
  return 2 * numbers > std::ssize(cells);
}

/// A recording of --pid may have no GPU, but it names its back end.
bool is_sample(const Snapshot& sample) { return !sample.gpus.empty() || !sample.backend.empty(); }

}  // namespace

/// False at the end.
bool LogReader::fill() {
  if (exhausted_) return false;
  buffer_.erase(0, std::exchange(position_, 0));
  if (buffer_.size() > longest_line) throw InputError("it has a line of over 16 MiB");
  std::string piece = read_();
  if (line_number_ == 0 && buffer_.empty()) {
    // PowerShell's `>` writes UTF-16, which is converted whole.
    const bool utf16 = piece.starts_with("\xFF\xFE") || piece.starts_with("\xFE\xFF");
    for (std::string more; utf16 && !(more = read_()).empty();) {
      piece += more;
      if (piece.size() > largest_utf16_log)
        throw InputError("it is over 256 MiB of UTF-16; save it as UTF-8");
    }
    piece = decode_text(std::move(piece));
  }
  exhausted_ = piece.empty();
  buffer_ += piece;
  return !exhausted_;
}

std::optional<Line> LogReader::next_line() {
  const auto find_end = [&] { return buffer_.find_first_of("\r\n", position_); };
  // A carriage return at the buffer's end may be half of a CRLF.
  const auto is_known = [&](std::size_t end) {
    return end != std::string::npos && (buffer_[end] == '\n' || end + 1 < buffer_.size());
  };
  std::size_t end = find_end();
  for (bool more = true; more && !is_known(end); end = find_end()) more = fill();
  if (position_ == buffer_.size()) return {};
  const std::string_view rest = std::string_view(buffer_).substr(position_);
  const Line line{.text = rest.substr(0, end - position_),
                  .number = ++line_number_,
                  .ended = end != std::string::npos};
  position_ += line.text.size();
  if (line.ended) position_ += rest.substr(line.text.size()).starts_with("\r\n") ? 2 : 1;
  return line;
}

void LogReader::choose_parser(const Line& line) {
  const std::string_view text = trimmed(line.text);
  if (text.starts_with('{')) {
    parser_ = std::make_unique<RecordingParser>();
  } else if (is_dmon_header(text)) {
    parser_ = std::make_unique<DmonParser>();
  } else if (is_smi_dmon_header(with_plain_spaces(text))) {
    parser_ = std::make_unique<SmiDmonParser>();
  } else if (text.starts_with("DCGM_FI_")) {
    parser_ = std::make_unique<ExporterParser>();
  } else if (is_npu_smi_header(text)) {
    parser_ = std::make_unique<NpuSmiParser>();
  } else if (is_smi_header(text)) {
    parser_ = std::make_unique<SmiParser>();
  } else if (looks_like_row(text) && headless_rows_++ == 0) {
    headless_row_ = at_line(line, in_quotes(text));
    has_unknown_header_ = contains(line_above_, ",") &&
                          split_cells(line_above_, ',').size() == split_cells(text, ',').size();
  } else if (headless_rows_ == 0 && !text.empty()) {
    line_above_ = text;
  }
}

std::optional<Snapshot> LogReader::parse_one() {
  while (const std::optional<Line> line = next_line()) {
    if (!parser_) choose_parser(*line);
    if (!parser_) continue;
    if (std::optional<Snapshot> sample = parser_->add(*line)) return sample;
  }
  if (std::exchange(finished_, true) || !parser_) return {};
  Snapshot last = parser_->finish();
  const bool lost_rows = held_ && last.gpus.size() < held_->gpus.size() &&
                         std::ranges::count(last.warnings, cut_line) > 0;
  if (is_sample(last) && !lost_rows) return last;
  if (!held_) {
    throw InputError("it has no readings" + (last.warnings.empty() ? "" : "; " + last.warnings[0]));
  }
  for (const std::string& warning : last.warnings) held_->warn(warning);
  return {};
}

void LogReader::refuse() const {
  if (line_number_ == 0) throw InputError("it is empty");
  if (has_unknown_header_) {
    throw InputError(
        "its columns name no reading that memprof knows: " +
        printable(first_characters(line_above_, 200)) +
        "; name them as nvidia-smi does, as in \"utilization.gpu, memory.used\", or with their "
        "units, as in \"util_pct, mem_used_mib\"");
  }
  if (headless_rows_ > 0) {
    throw InputError("it has no header, so its columns are unknown (" + headless_row_ +
                     "); log without noheader, or add a first line that names the fields, such as "
                     "\"timestamp, utilization.gpu, memory.used\"");
  }
  throw InputError(
      "it is not a memprof recording, a dcgm-exporter scrape, `dcgmi dmon`, `nvidia-smi dmon` or "
      "`npu-smi info` text, or an "
      "`nvidia-smi --query-gpu` CSV log with a header");
}

std::optional<Snapshot> LogReader::next() {
  if (line_number_ == 0) {
    held_ = parse_one();
    if (!held_) refuse();
    if (headless_rows_ > 0)
      held_->warn("rows before the header are left out (" + headless_row_ + ")");
  }
  if (!held_) return {};
  std::optional<Snapshot> following = parse_one();
  return std::exchange(held_, std::move(following));
}

std::vector<Snapshot> read_log(std::string text) {
  LogReader reader([&] { return std::exchange(text, {}); });
  std::vector<Snapshot> samples;
  while (std::optional<Snapshot> sample = reader.next()) samples.push_back(std::move(*sample));
  return samples;
}

}  // namespace memprof::top

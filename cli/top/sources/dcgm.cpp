// DCGM, through one long-lived `dcgmi dmon`.
#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "base/os/process.hpp"
#include "base/text.hpp"
#include "cli/top/formats/dmon.hpp"
#include "cli/top/formats/scan.hpp"
#include "cli/top/sources/nvml_card.hpp"
#include "cli/top/sources/source.hpp"
#include "memprof/error.hpp"

namespace memprof::top {
namespace {

using Clock = std::chrono::steady_clock;
using Child = memprof::Process;

constexpr std::chrono::milliseconds poll_period(100);
constexpr Seconds patience(5);

enum class Profiling : std::uint8_t { all, main, none };

bool is_asked(const DcgmField& field, Profiling profiling) {
  if (!field.is_profiling()) return field.id != 0;
  constexpr std::array main_ids = {1001, 1002, 1004, 1005, 1009, 1010};
  return profiling == Profiling::all ||
         (profiling == Profiling::main && std::ranges::count(main_ids, field.id) > 0);
}

class DcgmSource : public Source {
 public:
  DcgmSource(Text host, Seconds interval)
      : host_(std::move(host)), interval_(std::max(interval, Seconds(0.1))) {}

  Traits traits() const override { return {.backend = "dcgm", .origin = host_, .local = !host_}; }

  std::optional<Snapshot> read() override {
    if (!child_) connect();
    Snapshot sample = next_sample();
    for (Gpu& gpu : sample.gpus) {
      gpu.name = identities_[gpu.index].name;
      gpu.uuid = identities_[gpu.index].uuid;
    }
    if (!refusal_.empty()) sample.warn("DCGM gives no profiling counters here: " + refusal_);
    if (!host_) add_local_processes(sample);
    return sample;
  }

 private:
  std::unique_ptr<Child> run(std::vector<std::string> command) const {
    if (host_) command.insert(command.end(), {"--host", *host_});
    try {
      return std::make_unique<Child>(command);
    } catch (const RunError& error) {
      throw RunError(std::string(error.what()) +
                     "; install NVIDIA's datacenter-gpu-manager, or use --backend nvml");
    }
  }

  /// dmon's rows have no names. They are in a table: "| 0 | Name: X |", "|   | Device UUID: Y |".
  void discover() {
    const std::unique_ptr<Child> child = run({"dcgmi", "discovery", "-l"});
    Count index;
    for (const auto end = Clock::now() + patience; Clock::now() < end;) {
      const Text line = child->read_line(poll_period);
      if (!line && child->ended()) return;
      const std::vector<std::string> cells = split_at(line.value_or(""), '|');
      if (cells.size() < 3) continue;
      const std::string_view entry = trimmed(cells[2]);
      if (entry.starts_with("Name: ")) index = whole_number(cells[1]);
      if (!index) continue;
      if (entry.starts_with("Name: ")) identities_[*index].name = after(entry, ": ");
      if (entry.starts_with("Device UUID: ")) identities_[*index].uuid = after(entry, ": ");
    }
  }

  void start(Profiling profiling) {
    std::vector<const DcgmField*> asked;
    std::vector<std::string> ids;
    for (const DcgmField& field : dcgm_fields()) {
      if (!is_asked(field, profiling)) continue;
      asked.push_back(&field);
      ids.push_back(std::to_string(field.id));
    }
    parser_ = std::make_unique<DmonParser>(std::move(asked));
    seen_.clear();
    last_words_.clear();
    child_ = run({"dcgmi", "dmon", "-e", joined(ids, ","), "-d",
                  std::to_string(std::llround(interval_.count() * 1e3))});
    // The first sample has no profiling values. It tells how many GPUs make a whole one.
    next_sample(/*latest=*/false);
  }

  void connect() {
    discover();
    refusal_.clear();
    // dmon refuses every field for one that the card or the user's rights do not allow.
    for (const Profiling profiling : {Profiling::all, Profiling::main, Profiling::none}) {
      try {
        start(profiling);
        return;
      } catch (const RunError&) {
        if (last_words_.empty() || profiling == Profiling::none) throw;
        if (profiling == Profiling::main) refusal_ = last_words_;
      }
    }
  }

  std::optional<Snapshot> take(const std::string& line) {
    if (contains(line, "Error")) last_words_ = trimmed(line);
    std::optional<Snapshot> sample = parser_->add({.text = line, .number = ++line_number_});
    if (!sample && !seen_.empty() && parser_->rows() >= seen_.size()) sample = parser_->finish();
    if (!sample) return {};
    for (const Gpu& gpu : sample->gpus) seen_.insert(gpu.index);
    return sample;
  }

  /// With `latest`, samples that have queued up are passed over.
  Snapshot next_sample(bool latest = true) {
    std::optional<Snapshot> sample;
    for (const auto end = Clock::now() + 2 * interval_ + patience; Clock::now() < end;) {
      const Text line = child_->read_line(sample ? std::chrono::milliseconds(0) : poll_period);
      if (line) {
        if (std::optional<Snapshot> next = take(*line)) sample = std::move(next);
        if (sample && !latest) break;
      } else if (sample || child_->ended()) {
        break;
      }
    }
    if (sample) return *sample;
    std::string how = "gives no readings";
    if (child_->ended()) {
      how = child_->finish() + (last_words_.empty() ? "" : ": " + last_words_);
      if (last_words_.empty()) last_words_ = how;
    }
    child_.reset();
    throw RunError("dcgmi dmon " + how + "; check that nv-hostengine runs, or use --backend nvml");
  }

  Text host_;
  Seconds interval_;
  std::map<std::int64_t, Gpu> identities_;
  std::unique_ptr<Child> child_;
  std::unique_ptr<DmonParser> parser_;
  std::set<std::int64_t> seen_;
  std::int64_t line_number_ = 0;
  /// Why dmon ended, and why it would not give profiling fields.
  std::string last_words_;
  std::string refusal_;
};

}  // namespace

std::unique_ptr<Source> make_dcgm_source(const Text& host, Seconds interval) {
  return std::make_unique<DcgmSource>(host, interval);
}

}  // namespace memprof::top

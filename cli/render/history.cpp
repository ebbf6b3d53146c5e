#include "cli/render/history.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <ranges>

#include "analysis/pairing.hpp"
#include "base/json.hpp"
#include "base/text.hpp"
#include "cli/render/changed_lines.hpp"
#include "cli/render/view.hpp"
#include "profile/runs.hpp"

namespace memprof::render {
namespace {

constexpr int commit_characters = 8;
constexpr int day_characters = 10;
/// Of a longer history, the table has the latest. The chart and the JSON have all.
constexpr std::size_t points_shown = 20;

/// Its commit, or else its file.
std::string name_in_history(const NamedProfile& one) {
  const auto& source = one.profile.source;
  if (!source || !source->commit) return one.name;
  return std::string(first_characters(*source->commit, commit_characters)) +
         (source->modified ? "+edits" : "");
}

class HistoryWriter {
 public:
  HistoryWriter(std::span<const NamedProfile> profiles, const RunHistory& history, Units units)
      : profiles_(profiles), history_(history), units_(units) {}

  void add_to(Document& document) const {
    const Run& run = *history_.points[0].run;
    document.push_back({heading(fmt::format("{}, on {}", run.id, device_name(run.device)))});
    for (const RunHistory::Move& move : history_.moves) document.push_back(section_of(move));
    if (history_.moves.empty()) {
      document.push_back({Paragraph{.text = "STEADY: no step and no creep in " +
                                            counted(std::ssize(history_.points), "profile") + ".",
                                    .tone = Tone::good}});
    }
    document.push_back({chart()});
    document.push_back({table()});
  }

 private:
  const NamedProfile& profile_at(std::size_t i) const {
    return profiles_[history_.points[i].profile];
  }
  std::int64_t bytes_at(std::size_t i) const { return history_.points[i].bytes; }
  std::string figure_name() const {
    const Run& run = *history_.points[0].run;
    return pool_bytes(run)      ? "peak, less the KV pool"
           : run.memory.threads ? "peak, in turns"
                                : "peak";
  }

  Section section_of(const RunHistory::Move& move) const {
    const std::int64_t from = bytes_at(move.from);
    const std::int64_t to = bytes_at(move.to);
    const std::string where =
        move.is_creep() ? fmt::format("CREEP over {} profiles, from {} to {}", move.to - move.from,
                                      name_in_history(profile_at(move.from + 1)),
                                      name_in_history(profile_at(move.to)))
                        : fmt::format("{} at {}", to > from ? "GREW" : "SHRANK",
                                      name_in_history(profile_at(move.to)));
    return {Paragraph{.text = fmt::format(
                          "{}: {} ({}), from {} to {}.", where, signed_size(to - from, units_),
                          signed_share(static_cast<double>(from), static_cast<double>(to)),
                          format_size(from, units_), format_size(to, units_)),
                      .tone = to > from ? Tone::bad : Tone::good},
            line_changes(move.lines, units_)};
  }

  Chart chart() const {
    const Scale scale(std::ranges::max(history_.points, {}, &RunHistory::Point::bytes).bytes,
                      units_);
    Chart chart{.title = "Tensors at the " + figure_name(),
                .x_label = "profiles, oldest first",
                .y_label = scale.unit,
                .curves = {{.name = figure_name()}}};
    for (std::size_t i = 0; i < history_.points.size(); ++i) {
      chart.curves[0].points.push_back(
          {.x = static_cast<double>(i),
           .y = static_cast<double>(bytes_at(i)) / scale.unit_bytes,
           .value = name_in_history(profile_at(i)) + ": " + format_size(bytes_at(i), units_)});
    }
    for (const RunHistory::Move& move : history_.moves)
      chart.x_ticks.emplace_back(move.to, name_in_history(profile_at(move.to)));
    return chart;
  }

  Table table() const {
    Table table{.columns = {{.title = "Commit", .align = Align::left},
                            {.title = "date", .align = Align::left},
                            {.title = figure_name()},
                            {.title = "change"}}};
    const std::int64_t most =
        std::ranges::max(history_.points, {}, &RunHistory::Point::bytes).bytes;
    const std::size_t count = history_.points.size();
    for (std::size_t i = count - std::min(count, points_shown); i < count; ++i) {
      table.rows.push_back(
          {{.text = name_in_history(profile_at(i))},
           {.text = std::string(first_characters(
                profile_at(i).profile.source.value_or(Source{}).date, day_characters))},
           {.text = format_size(bytes_at(i), units_),
            .bar = Bar{.share = share_of(bytes_at(i), most)}},
           {.text = i == 0 ? "" : signed_size(bytes_at(i) - bytes_at(i - 1), units_)}});
    }
    return table;
  }

  std::span<const NamedProfile> profiles_;
  const RunHistory& history_;
  Units units_;
};

}  // namespace

Document history_report(std::span<const NamedProfile> profiles,
                        const std::vector<RunHistory>& histories, Units units) {
  Document document = {{Paragraph{.text = "Memory over " + counted(std::ssize(profiles), "profile"),
                                  .tone = Tone::strong}}};
  for (const NamedProfile& one : profiles) {
    for (const Run& run : one.profile.runs) {
      if (!is_whole(run)) {
        document[0].emplace_back(Paragraph{
            .text = fmt::format("At {}, {} did not finish, and is left out: {}.",
                                name_in_history(one), run.id, run.error.value_or("it failed")),
            .tone = Tone::warning});
      }
    }
  }
  for (const RunHistory& history : histories)
    HistoryWriter(profiles, history, units).add_to(document);
  return document;
}

std::string history_as_json(std::span<const NamedProfile> profiles,
                            const std::vector<RunHistory>& histories) {
  OrderedJson runs = OrderedJson::array();
  for (const RunHistory& history : histories) {
    OrderedJson points = OrderedJson::array();
    for (const RunHistory::Point& point : history.points) {
      const auto& source = profiles[point.profile].profile.source;
      points.push_back(
          {{"file", profiles[point.profile].name},
           {"commit", source && source->commit ? OrderedJson(*source->commit) : OrderedJson()},
           {"date", source ? OrderedJson(source->date) : OrderedJson()},
           {"bytes", point.bytes}});
    }
    OrderedJson moves = OrderedJson::array();
    for (const RunHistory::Move& move : history.moves) {
      moves.push_back(
          {{"kind", move.is_creep() ? "creep" : "step"},
           {"from", move.from},
           {"to", move.to},
           {"change_bytes", history.points[move.to].bytes - history.points[move.from].bytes},
           {"lines", line_changes_json(move.lines)}});
    }
    const Run& run = *history.points[0].run;
    runs.push_back({{"name", run.id},
                    {"device", device_name(run.device)},
                    {"points", points},
                    {"moves", moves}});
  }
  return readable_json({{"format", "memprof.history"}, {"version", 1}, {"runs", runs}});
}

}  // namespace memprof::render

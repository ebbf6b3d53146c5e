#include "cli/render/comparison.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "base/json.hpp"
#include "cli/render/changed_lines.hpp"
#include "cli/render/flame.hpp"
#include "cli/render/sections/sections.hpp"
#include "profile/lines.hpp"
#include "profile/names.hpp"
#include "profile/runs.hpp"

namespace memprof {

constexpr auto spellings(TimeVerdict) { return std::array{"within", "slower", "inconclusive"}; }
constexpr auto spellings(Fault) {
  return std::array{"missing", "status", "growth", "budget", "slowdown", "leak", "pool", "ram"};
}

namespace render {
namespace {

/// A job summary is limited to 1 MiB.
constexpr std::size_t rows_shown = 100;
constexpr std::size_t details_shown = 10;

std::string title_of(const RunChange& change) {
  const Run& run = change.runs.base != nullptr ? *change.runs.base : *change.runs.next;
  // With a list of cards, the id adds the card to the label.
  const bool has_card = run.device.gpu && run.id.ends_with(" on " + *run.device.gpu);
  if (has_card) return run.label + " on " + *run.device.gpu;
  return run.workload || run.label.empty() ? run.id : run.label;
}

std::string share_change(const ByteChange& change) {
  return signed_share(static_cast<double>(change.base), static_cast<double>(change.next));
}

std::string failure_text(const RunChange& change, const Failure& failure, Units units) {
  const ByteChange& figure = failure.figure;
  switch (failure.fault) {
    case Fault::missing:
      return change.runs.next == nullptr ? "it is missing from the new profile"
                                         : "it has lost its memory figures";
    case Fault::status:
      if (change.runs.next->status == Status::ok)
        return "it now runs out of memory, and catches the error";
      if (lacks_only_ram(*change.runs.next)) return "it now needs more RAM than the host has";
      return change.runs.next->status == Status::failed
                 ? "it now fails: " + change.runs.next->error.value_or("no reason given")
                 : "it is now out of memory";
    case Fault::growth:
      return fmt::format(
          "{} grew by {} ({})",
          figure.name == "in_turns" ? "its peak with threads in turns" : figure.name + " memory",
          format_size(figure.growth(), units), share_change(figure));
    case Fault::budget:
      if (figure.name.empty()) return "it has no footprint to hold against the budget";
      return fmt::format("its footprint of {} is {} over the budget",
                         format_size(figure.next, units), format_size(figure.growth(), units));
    case Fault::ram:
      if (figure.name.empty()) return "it has no whole peak on the host to hold against --ram";
      return fmt::format("its host peak of {} needs {} more RAM, with {} left for the system",
                         format_size(figure.next, units), format_size(figure.growth(), units),
                         format_size(system_ram_bytes, units));
    case Fault::slowdown:
      return figure.name + " is slower than allowed";
    case Fault::leak:
      return "it leaks";
    case Fault::pool:
      return (change.users ? fmt::format("the users that fit fell from {} to {}, and its",
                                         change.users->base, change.users->next)
                           : "fewer users fit: its") +
             fmt::format(" KV pool went from {} to {}", format_size(figure.base, units),
                         format_size(figure.next, units));
  }
  return "";
}

std::string cause_text(const RunChange& change, Units units) {
  if (!change.cause && change.modules.empty()) {
    const bool moved = std::ranges::any_of(change.totals, &ByteChange::growth);
    return moved && !change.categories.empty() && !change.leak
               ? "Cause: the allocator's layout; the tensors at the peak are the same."
               : "";
  }
  std::vector<std::string> modules;
  modules.reserve(change.modules.size());
  for (const ByteChange& module : change.modules)
    modules.push_back(module.name + " " + signed_size(module.growth(), units));
  std::vector<std::string> parts;
  if (change.cause)
    parts.push_back(fmt::format("Cause: {} {}.", change.cause->name,
                                signed_size(change.cause->growth(), units)));
  if (!modules.empty() && change.lines.empty())
    parts.push_back("Moved most: " + joined(modules) + ".");
  return joined(parts, " ");
}

bool is_inconclusive(const RunChange& change) {
  return std::ranges::count(change.times, TimeVerdict::inconclusive, &TimeChange::verdict) > 0;
}

std::string outcome_of(const RunChange& change) {
  if (!change.failures.empty()) return change.runs.next == nullptr ? "missing" : "failed";
  if (change.runs.base == nullptr) return "new";
  if (change.runs.base->status != Status::ok && change.runs.next->status == Status::ok)
    return "fixed";
  if (change.totals.empty()) return "not compared";
  return is_inconclusive(change) ? "inconclusive" : "passed";
}

bool has_news(const RunChange& change) {
  const auto differs = [](const TimeChange& t) { return t.base.median_ms != t.next.median_ms; };
  return !change.failures.empty() || change.leak ||
         std::ranges::any_of(change.totals, &ByteChange::growth) ||
         std::ranges::any_of(change.categories, &ByteChange::growth) ||
         std::ranges::any_of(change.times, differs);
}

void add_leak(const RunChange& change, Units units, Section& section) {
  const Run& run = *change.runs.next;
  const bool is_gated = std::ranges::count(change.failures, Fault::leak, &Failure::fault) > 0;
  const std::string text =
      run.leak
          ? leak_text(run, units)
          : fmt::format("LEAK: in the new profile, what is left between phases keeps rising, {}.",
                        growth_text(change.leak.value_or(Growth{}), run.device, units));
  section.emplace_back(
      Paragraph{.text = text + (is_gated ? "" : " --no-leaks fails on that."), .tone = Tone::bad});
  if (run.leak && run.stacks)
    section.emplace_back(lines_of(*run.stacks, run.stacks->leaking, units));
}

Section detail_of(const RunChange& change, Units units) {
  Section section;
  for (const Failure& failure : change.failures) {
    section.emplace_back(
        Paragraph{.text = title_of(change) + ": " + failure_text(change, failure, units) + ".",
                  .tone = Tone::bad});
  }
  if (const auto& better = change.improvement; better && change.failures.empty()) {
    section.emplace_back(Paragraph{
        .text = fmt::format("IMPROVED: the {} of {} went from {} to {} ({}). Make the new profile "
                            "the baseline, or a regression of that size would pass.",
                            better->name, title_of(change), format_size(better->base, units),
                            format_size(better->next, units), share_change(*better)),
        .tone = Tone::warning});
  }
  if (!change.lines.empty()) {
    section.emplace_back(Paragraph{.text = "Lines that changed at the peak:"});
    section.emplace_back(line_changes(change.lines, units));
  }
  if (change.leak) add_leak(change, units, section);
  Table table{.columns = {{.title = title_of(change), .align = Align::left},
                          {.title = "base"},
                          {.title = "new"},
                          {.title = "change"},
                          {}}};
  for (const auto* list : {&change.categories, &change.totals}) {
    for (const ByteChange& one : *list) {
      if (one.base == 0 && one.next == 0) continue;
      table.rows.push_back({{.text = "  " + one.name},
                            {.text = format_size(one.base, units)},
                            {.text = format_size(one.next, units)},
                            {.text = signed_size(one.growth(), units)},
                            {.text = share_change(one)}});
    }
  }
  if (const auto& users = change.users) {
    table.rows.push_back({{.text = "  users"},
                          {.text = std::to_string(users->base)},
                          {.text = std::to_string(users->next)},
                          {.text = fmt::format("{:+}", users->growth())},
                          {.text = share_change(*users)}});
  }
  for (const TimeChange& time : change.times) {
    const auto shown = [](const Timing& t) {
      return format_figure(t.median_ms) + (t.source == TimeSource::estimated ? " ms est." : " ms");
    };
    table.rows.push_back({{.text = "  " + time.phase},
                          {.text = shown(time.base)},
                          {.text = shown(time.next)},
                          {.text = time.verdict ? name_of(*time.verdict) : "not gated"},
                          {.text = time.base.source == time.next.source
                                       ? signed_share(time.base.median_ms, time.next.median_ms)
                                       : "-"}});
  }
  if (!table.rows.empty()) section.emplace_back(table);
  if (std::ranges::count(change.totals, "in_turns", &ByteChange::name) > 0)
    section.emplace_back(
        remark("How far threads overlap is luck, so the gate is on in_turns: the peak if they took "
               "turns."));
  if (!change.times.empty()) {
    for (const auto& [part, basis] : change.runs.next->time_basis) {
      const auto was = change.runs.base->time_basis.find(part);
      if (was == change.runs.base->time_basis.end() || was->second == basis) continue;
      section.emplace_back(
          remark(fmt::format("The base's times assume {}; the new ones, {}.", was->second, basis)));
    }
  }
  if (const std::string cause = cause_text(change, units); !cause.empty())
    section.emplace_back(remark(cause));
  if (!change.lines.empty())
    std::ranges::move(differential_flame_graph(*change.runs.base, *change.runs.next, units),
                      std::back_inserter(section));
  return section;
}

/// Of the run that comes first.
Section change_figures(const RunChange& change, bool passed, bool is_alone, Units units) {
  Figures figures;
  const std::string where = is_alone ? "" : " in " + title_of(change);
  if (const auto peak = std::ranges::find(change.totals, "peak", &ByteChange::name);
      peak != change.totals.end()) {
    figures.push_back({"Tensors at peak", format_size(peak->next, units),
                       peak->growth() == 0
                           ? where + ", as before"
                           : fmt::format("{}, from {} ({})", where, format_size(peak->base, units),
                                         share_change(*peak))});
  }
  if (!change.lines.empty()) {
    const LineChange& line = change.lines[0];
    figures.push_back(
        {"Moved most", location_of(&line.frame()), ", by " + signed_size(line.growth(), units)});
  } else if (change.cause) {
    figures.push_back(
        {"Moved most", change.cause->name, ", by " + signed_size(change.cause->growth(), units)});
  }
  if (!passed) {
    figures.push_back(
        {"Next", "undo the change", ", or, if it is meant, make the new profile the baseline"});
  }
  return figures.empty() ? Section{} : Section{figures};
}

Section heading_of(const Comparison& comparison, Units units) {
  const auto count = [&](auto holds) { return std::ranges::count_if(comparison.runs, holds); };
  const auto failed = count([](const RunChange& c) { return !c.failures.empty(); });
  const auto compared = count([](const RunChange& c) { return !c.totals.empty(); });
  const Gate& gate = comparison.gate;
  const auto words = [&](const GrowthLimit& limit) {
    return limit.bytes ? format_size(*limit.bytes, units) : fmt::format("{:g}%", 100 * limit.share);
  };
  std::string limits = "Limits: growth " + words(gate.max_growth);
  if (gate.max_reserved_growth)
    limits += ", of reserved memory " + words(*gate.max_reserved_growth);
  if (gate.max_host_growth) limits += ", of the host's peak " + words(*gate.max_host_growth);
  if (gate.ram_bytes) limits += ", RAM " + format_size(*gate.ram_bytes, units);
  if (gate.budget_bytes) limits += ", budget " + format_size(*gate.budget_bytes, units);
  if (gate.no_leaks) limits += ", no leaks";
  if (gate.max_slowdown) limits += fmt::format(", slowdown {:g}%", 100 * *gate.max_slowdown);
  Section section = {
      comparison.passed
          ? Paragraph{.text = fmt::format("PASSED: {} of {} runs compared", compared,
                                          comparison.runs.size()),
                      .tone = Tone::good}
          : Paragraph{.text = fmt::format("FAILED: {} of {} runs did not pass the gate", failed,
                                          comparison.runs.size()),
                      .tone = Tone::bad},
      Paragraph{.text = limits + "."}};
  if (const auto unclear = count(is_inconclusive); unclear > 0) {
    section.emplace_back(
        Paragraph{.text = fmt::format(
                      "Time is inconclusive in {} of them; more samples would settle it.", unclear),
                  .tone = Tone::warning});
  }
  for (const std::string& note : comparison.notes)
    section.emplace_back(Paragraph{.text = note, .tone = Tone::warning});
  return section;
}

OrderedJson bytes_json(const std::vector<ByteChange>& changes) {
  OrderedJson object = OrderedJson::object();
  for (const ByteChange& c : changes)
    object[c.name] = {{"base_bytes", c.base}, {"new_bytes", c.next}, {"change_bytes", c.growth()}};
  return object;
}

OrderedJson entry_of(const RunChange& change) {
  const auto side = [](const Run* run) {
    return run == nullptr
               ? OrderedJson()
               : OrderedJson{
                     {"id", run->id}, {"label", run->label}, {"status", name_of(run->status)}};
  };
  OrderedJson failures = OrderedJson::array();
  for (const Failure& f : change.failures)
    failures.push_back(
        {{"kind", name_of(f.fault)}, {"message", failure_text(change, f, Units::binary)}});
  OrderedJson times = OrderedJson::array();
  for (const TimeChange& t : change.times) {
    times.push_back({{"name", t.phase},
                     {"base_ms", t.base.median_ms},
                     {"new_ms", t.next.median_ms},
                     {"base_source", name_of(t.base.source)},
                     {"new_source", name_of(t.next.source)},
                     {"verdict", t.verdict ? OrderedJson(name_of(*t.verdict)) : OrderedJson()}});
  }
  return {{"name", title_of(change)},
          {"outcome", outcome_of(change)},
          {"base", side(change.runs.base)},
          {"new", side(change.runs.next)},
          {"failures", failures},
          {"totals", bytes_json(change.totals)},
          {"categories", bytes_json(change.categories)},
          {"cause", change.cause ? OrderedJson(change.cause->name) : OrderedJson()},
          {"modules", bytes_json(change.modules)},
          {"lines", line_changes_json(change.lines)},
          {"users", change.users
                        ? OrderedJson{{"base", change.users->base}, {"new", change.users->next}}
                        : OrderedJson()},
          {"improved", change.improvement.has_value()},
          {"phases", times},
          {"leak", change.leak ? OrderedJson{{"from_bytes", change.leak->from_bytes},
                                             {"to_bytes", change.leak->to_bytes},
                                             {"steps", change.leak->steps}}
                               : OrderedJson()}};
}

}  // namespace

Document comparison_report(const Comparison& comparison, Units units) {
  std::vector<const RunChange*> changes;
  changes.reserve(comparison.runs.size());
  for (const RunChange& change : comparison.runs) changes.push_back(&change);
  std::ranges::stable_sort(changes, {}, [](const RunChange* c) {
    return std::pair(c->failures.empty(), !has_news(*c));
  });

  Document document = {heading_of(comparison, units)};
  if (changes.size() == 1 || (!changes.empty() && has_news(*changes[0])))
    document.push_back(change_figures(*changes[0], comparison.passed, changes.size() == 1, units));
  if (changes.size() == 1) {
    document.push_back(detail_of(*changes[0], units));
    return document;
  }
  Table table{.columns = {{.title = "Run", .align = Align::left},
                          {.title = "peak"},
                          {.title = "reserved"},
                          {.title = "outcome", .align = Align::left}}};
  for (const RunChange* change : std::span(changes).first(std::min(changes.size(), rows_shown))) {
    const auto total = [&](const char* name) {
      const auto found = std::ranges::find(change->totals, name, &ByteChange::name);
      return Cell{.text = found == change->totals.end() ? "-" : share_change(*found)};
    };
    table.rows.push_back({{.text = title_of(*change)},
                          total("peak"),
                          total("reserved"),
                          {.text = outcome_of(*change),
                           .tone = change->failures.empty() ? Tone::plain : Tone::bad}});
  }
  document.push_back({table});
  const auto changed = static_cast<std::size_t>(std::ranges::count_if(comparison.runs, has_news));
  for (std::size_t i = 0; i < std::min(changed, details_shown); ++i)
    document.push_back(detail_of(*changes[i], units));
  if (changes.size() > rows_shown || changed > details_shown) {
    document.push_back(
        {Paragraph{.text = fmt::format("Failures come first. --json has all {} runs in full.",
                                       changes.size())}});
  }
  return document;
}

std::string comparison_as_json(const Comparison& comparison) {
  OrderedJson runs = OrderedJson::array();
  for (const RunChange& change : comparison.runs) runs.push_back(entry_of(change));
  return readable_json({{"format", "memprof.comparison"},
                        {"version", 1},
                        {"passed", comparison.passed},
                        {"baseline_is_current", comparison.baseline_is_current},
                        {"notes", comparison.notes},
                        {"runs", std::move(runs)}});
}

}  // namespace render
}  // namespace memprof

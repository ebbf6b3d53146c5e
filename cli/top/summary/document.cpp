#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/text.hpp"
#include "cli/top/describe.hpp"
#include "cli/top/summary/present.hpp"

namespace memprof::top {
namespace {

using render::Align;
using render::Chart;
using render::Curve;
using render::Paragraph;
using render::Table;
using render::Tone;

constexpr std::size_t most_listed = 20;
/// A chart has this many colours, and room for this many dots.
constexpr std::size_t most_curves = 4;
constexpr double chart_points = 40;

/// The memory that tells most about a process, with a mark unless that is VRAM. On an integrated
/// GPU, shared is all there is.
std::pair<const char*, const Course*> main_memory(const ProcessSummary& process) {
  const auto peak = [](const Course& course) { return course.empty() ? -1 : course.peak().value; };
  if (peak(process.shared) > peak(process.vram)) return {" (shared)", &process.shared};
  if (process.identity.gpus.empty() && process.vram.empty()) return {" (RAM)", &process.ram};
  return {"", &process.vram};
}

class SummaryWriter {
 public:
  SummaryWriter(const Summary& summary, Units units)
      : summary_(summary), clock_(summary.clock), units_(units) {}

  render::Section opening() const {
    std::string extent = counted(std::ssize(clock_.times_unix_s), "sample");
    if (clock_.timed)
      extent += fmt::format(" over {}, from {} to {} UTC", duration(clock_.length()), moment(0),
                            moment(clock_.times_unix_s.size() - 1));
    render::Section section = {Paragraph{"Recording " + summary_.name, Tone::strong},
                               Paragraph{extent + '.'}};
    if (clock_.gaps > 0)
      section.emplace_back(
          render::remark("Times leave out " + counted(clock_.gaps, "gap") + " between samples."));
    if (summary_.simulated)
      section.emplace_back(Paragraph{"SIMULATED: no figure here is from hardware.", Tone::warning});
    for (const std::string& warning : summary_.warnings)
      section.emplace_back(Paragraph{"warning: " + warning, Tone::warning});
    return section;
  }

  render::Section peak_section(const GpuSummary& gpu) const {
    using enum Metric;
    render::Section section = {render::heading(gpu_title(gpu.identity))};
    Table peaks{
        .columns = {
            {"Reading", Align::left}, {"Mean"}, {"Peak"}, {"Limit"}, {"Peak at", Align::left}}};
    const auto add = [&](std::string label, const Course& course, Unit unit, const Course* limit) {
      peaks.rows.push_back(
          {{std::move(label)},
           {format_value(clock_.mean(course), unit, units_)},
           {format_value(course.peak().value, unit, units_)},
           {limit != nullptr ? format_value(limit->peak().value, unit, units_) : ""},
           {moment(course.peak().first)}});
    };
    for (const auto& [metric, course] : gpu.readings) {
      if (metric != memory_total && metric != power_limit)
        add(info_of(metric).label, course, info_of(metric).unit, limit_of(gpu, metric));
    }
    for (const auto& [id, course] : gpu.instances)
      add(fmt::format("VRAM of MIG {}", id), course, Unit::bytes, nullptr);
    section.push_back(peaks.rows.empty() ? render::Block(Paragraph{"It has no readings."}) : peaks);
    return section;
  }

  /// A section for each, so that they stand side by side.
  void add_courses(render::Document& document, const GpuSummary& gpu) const {
    using enum Metric;
    if (!gpu.states.empty()) document.push_back({state_table(gpu)});
    add_chart(document, "Memory", gpu, {memory_used, shared_used});
    add_chart(document, "Activity", gpu, {gpu_util, sm_active, tensor_active, dram_active});
    add_chart(document, "Power", gpu, {power});
    add_chart(document, "Temperature", gpu, {temperature, memory_temperature});
  }

  render::Section process_section() const {
    if (summary_.processes.empty()) return {Paragraph{"The recording has no processes."}};
    Table table{.columns = {{"Process", Align::left},
                            {"Seen for"},
                            {"First"},
                            {"Peak"},
                            {"Growth"},
                            {"In 2nd half"}}};
    Chart chart = blank_chart("The largest processes", Unit::bytes);
    bool guessed = false;
    for (const ProcessSummary& process : summary_.processes) {
      if (table.rows.size() == most_listed) break;
      guessed = guessed || process.guessed;
      const auto [kind, course] = main_memory(process);
      const std::string title =
          fmt::format("{}{} {}", process.guessed ? "?" : "", process.identity.pid,
                      first_characters(process.identity.name.value_or(""), 15));
      table.rows.push_back({{title + kind}, {duration(clock_.span(process.seen))}});
      std::vector<render::Cell>& row = table.rows.back();
      if (course->empty()) {
        row.resize(table.columns.size(), {not_available});
        continue;
      }
      row.insert(row.end(), {{size(course->steps[0].value)},
                             {size(course->peak().value)},
                             growth(course->growth_since(0)),
                             growth(clock_.second_half_growth(*course))});
      if (chart.curves.size() < most_curves)
        chart.curves.push_back(curve(title + kind, *course, Unit::bytes));
    }
    render::Section section = {
        render::heading("GPU memory of processes"), table,
        render::remark("Growth is the last size less the first. Loading counts in it; growth in "
                       "the second half of the time for which a process was seen may be a leak.")};
    if (guessed) section.emplace_back(render::remark("A ? marks a process whose size is a guess."));
    if (const auto rest = std::ssize(summary_.processes) - std::ssize(table.rows); rest > 0)
      section.emplace_back(
          render::remark(fmt::format("{} smaller ones are left out; --json has all.", rest)));
    if (!chart.curves.empty()) section.emplace_back(std::move(chart));
    return section;
  }

 private:
  static const Course* limit_of(const GpuSummary& gpu, Metric metric) {
    if (metric != Metric::memory_used && metric != Metric::power) return nullptr;
    const auto found =
        gpu.readings.find(metric == Metric::power ? Metric::power_limit : Metric::memory_total);
    return found == gpu.readings.end() ? nullptr : &found->second;
  }

  /// The unit in which a span reads well, and its length.
  std::pair<const char*, double> time_unit(double span) const {
    if (!clock_.timed) return {span == 1 ? "sample" : "samples", 1};
    if (span < 120) return {"s", 1};
    return span < 7200 ? std::pair("min", 60.0) : std::pair("h", 3600.0);
  }

  std::string duration(double span) const {
    const auto [name, length] = time_unit(span);
    return (clock_.timed ? format_figure(span / length) : fmt::format("{:.0f}", span)) + ' ' + name;
  }

  std::string moment(std::size_t sample) const {
    const std::optional<double> time = clock_.times_unix_s[sample];
    return time ? format_time(*time).substr(0, 19).replace(10, 1, " ")
                : fmt::format("sample {}", sample + 1);
  }

  std::string size(double amount) const { return format_size(std::llround(amount), units_); }

  render::Cell growth(double amount) const {
    return {.text = (amount > 0 ? "+" : "") + size(amount),
            .tone = amount > 0 ? Tone::strong : Tone::plain};
  }

  Table state_table(const GpuSummary& gpu) const {
    Table table{
        .columns = {
            {"Time in each state", Align::left}, {"State", Align::left}, {"Time"}, {"Share"}}};
    for (const auto& [topic, states] : gpu.states) {
      std::vector<std::pair<double, std::string>> spans;
      for (const auto& [state, course] : states) spans.emplace_back(clock_.span(course), state);
      std::ranges::sort(spans, std::greater());
      std::string label = topic;
      std::ranges::replace(label, '_', ' ');
      for (const auto& [span, state] : spans) {
        const double share = span / clock_.length();
        const std::string text =
            share < 0.005 ? "<1%" : format_value(100 * share, Unit::percent, {});
        table.rows.push_back(
            {{std::exchange(label, "")}, {state}, {duration(span)}, {text, render::Bar{share}}});
      }
    }
    return table;
  }

  /// The name of a chart's unit, and its size.
  std::pair<const char*, double> chart_unit(Unit unit) const {
    if (unit == Unit::bytes)
      return units_ == Units::si ? std::pair("GB", 1e9) : std::pair("GiB", 1.0 * gib);
    return {unit == Unit::percent ? "%" : unit == Unit::watts ? "W" : "C", 1};
  }

  Chart blank_chart(const std::string& title, Unit unit) const {
    return {.title = title,
            .x_label = clock_.timed
                           ? fmt::format("recorded time ({})", time_unit(clock_.length()).first)
                           : "sample",
            .y_label = chart_unit(unit).first};
  }

  /// The highest value of each stretch of time, so that no peak is lost.
  Curve curve(const std::string& name, const Course& course, Unit unit) const {
    std::map<std::int64_t, std::pair<std::size_t, double>> highest;
    for (const Course::Step& step : course.steps) {
      for (std::size_t sample = step.first; sample <= step.last; ++sample) {
        const auto stretch =
            static_cast<std::int64_t>(clock_.elapsed[sample] / clock_.length() * chart_points);
        auto& best = highest.try_emplace(stretch, sample, step.value).first->second;
        if (step.value > best.second) best = {sample, step.value};
      }
    }
    Curve result{.name = name};
    for (const auto& [stretch, best] : highest) {
      const auto [sample, value] = best;
      result.points.push_back(
          {clock_.elapsed[sample] / time_unit(clock_.length()).second,
           value / chart_unit(unit).second,
           fmt::format("{}: {} at {}", name, format_value(value, unit, units_), moment(sample))});
    }
    return result;
  }

  void add_chart(render::Document& document, const char* title, const GpuSummary& gpu,
                 std::initializer_list<Metric> metrics) const {
    const Unit unit = info_of(*metrics.begin()).unit;
    Chart chart = blank_chart(fmt::format("{} of GPU {}", title, gpu.identity.index), unit);
    for (const Metric metric : metrics) {
      if (gpu.readings.contains(metric))
        chart.curves.push_back(curve(info_of(metric).label, gpu.readings.at(metric), unit));
    }
    if (chart.curves.empty()) return;
    if (const Course* limit = limit_of(gpu, *metrics.begin())) {
      chart.curves.push_back(curve("Limit", *limit, unit));
      chart.curves.back().style = Curve::Style::limit;
    }
    document.push_back({std::move(chart)});
  }

  const Summary& summary_;
  const SampleTimes& clock_;
  Units units_;
};

}  // namespace

render::Document describe_summary(const Summary& summary, Units units) {
  const SummaryWriter writer(summary, units);
  render::Document document = {writer.opening(), writer.process_section()};
  for (const GpuSummary& gpu : summary.gpus) {
    document.push_back(writer.peak_section(gpu));
    writer.add_courses(document, gpu);
  }
  return document;
}

}  // namespace memprof::top

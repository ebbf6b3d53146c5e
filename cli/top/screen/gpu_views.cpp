#include "cli/top/screen/gpu_views.hpp"

#include <algorithm>
#include <cmath>

#include "cli/top/describe.hpp"

namespace memprof::top {
namespace {

using enum Metric;

constexpr std::array charted = {
    gpu_util,    memory_activity, sm_active, tensor_active, dram_active,  memory_used, power,
    temperature, pcie_rx,         pcie_tx,   sm_clock,      memory_clock, encoder,     decoder};
constexpr int label_width = 11;
constexpr int value_width = 10;
constexpr int narrowest_panel = 38;
constexpr int gutter = 2;

struct KindLook {
  const char* kind;
  Style style;
  /// In place of a colour.
  char letter;
};

constexpr auto kind_looks = std::to_array<KindLook>({{"llm", Style::green, 'L'},
                                                     {"ml", Style::cyan, 'M'},
                                                     {"compute", Style::blue, 'C'},
                                                     {"graphics", Style::magenta, 'G'},
                                                     {"video", Style::yellow, 'V'},
                                                     {"unattributed", Style::plain, '#'}});

char32_t block_of(const Canvas& canvas, const KindLook& look) {
  return canvas.unicode() && canvas.colour() ? U'█' : static_cast<char32_t>(look.letter);
}

Count bytes_of(const Gpu& gpu, const char* kind) {
  if (!gpu.memory_bytes_by_kind) return {};
  const auto found = gpu.memory_bytes_by_kind->find(kind);
  return found == gpu.memory_bytes_by_kind->end() ? Count() : Count(found->second);
}

/// The `place`th of `count` equal columns.
Box column_of(Box box, int place, int count) {
  const int width = (box.width + gutter) / count;
  return {box.x + place * width, box.y, width - gutter, box.height};
}

/// The value at the top of a chart.
double ceiling_of(const Gpu& gpu, Metric metric, std::span<const std::optional<double>> values) {
  const Unit unit = info_of(metric).unit;
  double top = unit == Unit::percent || unit == Unit::celsius ? 100 : 1;
  if (metric == memory_used) top = gpu.readings[memory_total].value_or(1);
  if (metric == power) top = gpu.readings[power_limit].value_or(1);
  for (const std::optional<double>& value : values) top = std::max(top, value.value_or(0));
  return std::max(top, 1.0);
}

/// Returns the ceiling. A reading of 0 is a low line, and no reading is a gap.
double draw_chart(const GpuPainter& painter, Box box, const Gpu& gpu, Metric metric) {
  const std::vector<std::optional<double>> values =
      painter.history.series(gpu.index, metric, box.width);
  const double top = ceiling_of(gpu, metric, values);
  const std::u32string_view steps = painter.canvas.unicode() ? U"▁▂▃▄▅▆▇█" : U"_.,-=+*#";
  for (int x = 0; x < box.width; ++x) {
    const std::optional<double> value = values[x];
    if (!value) continue;
    long eighths = std::max(1L, std::lround(*value / top * box.height * 8));
    for (int y = box.height - 1; y >= 0 && eighths > 0; --y, eighths -= 8) {
      painter.canvas.put(box.x + x, box.y + y, steps[std::min(eighths, 8L) - 1], Style::cyan);
    }
  }
  return top;
}

void draw_reading(const GpuPainter& painter, Box box, const Gpu& gpu, Metric metric) {
  // Tall charts would run into each other.
  if (box.height > 2) box.take(1);
  const bool known = gpu.readings[metric].has_value();
  const Box text{box.x, box.y + box.height - 1, label_width + value_width, std::min(box.height, 1)};
  painter.canvas.write(
      painter.canvas.write_right(text, format_reading(gpu.readings, metric, painter.units),
                                 known ? Style::strong : Style::faint),
      info_of(metric).label);
  draw_chart(painter, {text.right() + 1, box.y, box.width - text.width - 1, box.height}, gpu,
             metric);
}

void draw_title(Canvas& canvas, Box row, const Gpu& gpu, Style style, bool with_class) {
  const render::Cell health = health_cell(gpu);
  row = canvas.write_right(row, ' ' + health.text, style_of(health.tone));
  if (with_class && gpu.workload_class)
    row = canvas.write_right(row, ' ' + *gpu.workload_class + ' ');
  row = canvas.write(row, gpu_title(gpu), style);
  for (int x = row.x + 1; x < row.right() && row.height > 0; ++x) {
    canvas.put(x, row.y, canvas.unicode() ? U'─' : U'-', Style::faint);
  }
}

void draw_memory_bar(Canvas& canvas, Box row, const Gpu& gpu, const std::string& text) {
  row = canvas.write_right(canvas.write(row, "VRAM "), ' ' + text, Style::strong);
  const std::optional<double> used = gpu.readings[memory_used];
  const double total = gpu.readings[memory_total].value_or(0);
  if (!used || total <= 0 || row.height <= 0) return;
  int x = 0;
  const auto fill_to = [&](double bytes, char32_t character, Style style) {
    for (const double end = std::min(bytes / total, 1.0) * row.width; x + 0.5 < end; ++x) {
      canvas.put(row.x + x, row.y, character, style);
    }
  };
  double sum = 0;
  for (const KindLook& look : kind_looks) {
    sum += static_cast<double>(bytes_of(gpu, look.kind).value_or(0));
    fill_to(&look == &kind_looks.back() ? *used : std::min(sum, *used), block_of(canvas, look),
            look.style);
  }
  fill_to(total, canvas.unicode() ? U'·' : U'.', Style::faint);
}

void draw_legend(const GpuPainter& painter, Box row, const Gpu& gpu) {
  row = painter.canvas.write(row, "     ");
  if (!gpu.memory_bytes_by_kind) painter.canvas.write(row, "by kind of process: N/A", Style::faint);
  for (const KindLook& look : kind_looks) {
    const Count bytes = bytes_of(gpu, look.kind);
    if (!bytes || row.width < 2 || row.height <= 0) continue;
    const Box mark = row;
    row =
        painter.canvas.write(row, "  " + (look.kind + (' ' + format_size(*bytes, painter.units))));
    row = painter.canvas.write(row, row.width > 1 ? "  " : "");
    painter.canvas.put(mark.x, mark.y, block_of(painter.canvas, look), look.style);
  }
}

void draw_card(const GpuPainter& painter, Box box, const Gpu& gpu, bool selected) {
  Canvas& canvas = painter.canvas;
  draw_title(canvas, box.take(1), gpu, selected ? Style::reverse : Style::strong, false);
  if (gpu.stale_reason) {
    canvas.write(box, *gpu.stale_reason, Style::red);
    return;
  }
  const auto text = [&](Metric metric) {
    return format_reading(gpu.readings, metric, painter.units);
  };
  draw_memory_bar(canvas, box.take(1), gpu, text(memory_used));
  const Box row = canvas.write_right(box.take(1), ' ' + text(power) + "  " + text(temperature));
  canvas.write(row, box.height == 0
                        ? "Util " + text(gpu_util) + ' ' + gpu.workload_class.value_or("")
                        : gpu.workload_class.value_or(not_available));
  for (const std::string& line : describe_other_memory(gpu, painter.units))
    canvas.write(box.take(1), line);
  for (const Metric metric : charted) {
    if (box.height > 0) draw_reading(painter, box.take(1), gpu, metric);
  }
}

}  // namespace

std::span<const Metric> charted_metrics() { return charted; }

void GpuPainter::draw_one(Box& box, int spare, const Gpu& gpu) const {
  draw_title(canvas, box.take(1), gpu, Style::strong, true);
  if (const Text why = gpu.stale_reason ? gpu.stale_reason : gpu.health_reason) {
    canvas.write(box.take(1), *why, style_of(health_cell(gpu).tone));
  }
  draw_memory_bar(canvas, box.take(1), gpu, describe_memory(gpu, units));
  draw_legend(*this, box.take(1), gpu);
  for (const std::string& line : describe_other_memory(gpu, units)) canvas.write(box.take(1), line);

  constexpr int verdict_rows = 3;
  const int columns = std::clamp((box.width + gutter) / (narrowest_panel + gutter), 1, 2);
  const int rows = static_cast<int>(charted.size()) / columns;
  const int room = box.height - verdict_rows - spare;
  const int height = std::clamp(room / rows, 1, 6);
  for (int row = 0; row < std::min(rows, std::max(room, 2)); ++row) {
    const Box strip = box.take(height);
    for (int column = 0; column < columns; ++column) {
      draw_reading(*this, column_of(strip, column, columns), gpu, charted[row * columns + column]);
    }
  }
  if (const std::string rates = describe_rates(gpu); !rates.empty())
    canvas.write(box.take(1), rates);
  const std::string verdict = describe_bottleneck(gpu, units);
  // The counters that it rests on go on a row of their own sooner than be cut.
  const std::size_t cut = width_of(verdict) > box.width ? verdict.rfind(" (") : std::string::npos;
  canvas.write(box.take(1), verdict.substr(0, cut), Style::strong);
  if (cut != std::string::npos) canvas.write(box.take(1), ' ' + verdict.substr(cut));
  if (gpu.bottleneck && !gpu.bottleneck->suggestions.empty()) {
    canvas.write(box.take(1), "  " + gpu.bottleneck->suggestions[0]);
  }
}

void GpuPainter::draw_grid(Box& box, int spare, std::span<const Gpu> gpus,
                           std::size_t selected) const {
  constexpr int lowest_card = 3;
  const int count = static_cast<int>(gpus.size());
  const int columns =
      std::clamp((box.width + gutter) / (narrowest_panel + gutter), 1, std::min(count, 4));
  const int all_rows = (count + columns - 1) / columns;
  const int room = std::max(box.height - spare, lowest_card);
  const bool paged = all_rows * lowest_card > room;
  const int rows = paged ? std::max((room - 1) / lowest_card, 1) : all_rows;
  const int height =
      std::clamp(room / rows, lowest_card, lowest_card + static_cast<int>(charted.size()));
  const int first = static_cast<int>(selected) / (rows * columns) * (rows * columns);
  const int end = std::min(count, first + rows * columns);
  Box strip;
  for (int place = first; place < end; ++place) {
    if (place % columns == 0) strip = box.take(paged ? lowest_card : height);
    draw_card(*this, column_of(strip, place % columns, columns), gpus[place],
              std::cmp_equal(place, selected));
  }
  if (!paged) return;
  canvas.write(box.take(1),
               std::to_string(end - first) + " of " + std::to_string(count) +
                   " GPUs; n and p reach the others",
               Style::faint);
}

void GpuPainter::draw_enlarged(Box box, const Gpu& gpu, Metric metric) const {
  const MetricInfo& info = info_of(metric);
  draw_title(canvas, box.take(1), gpu, Style::strong, true);
  canvas.write(box.take(1), info.label + (": " + format_reading(gpu.readings, metric, units)),
               Style::strong);
  canvas.write(box.take(1), info.meaning != nullptr ? info.meaning : "", Style::faint);
  const Box plot = box.take(box.height - 1);
  const int margin = value_width + 1;
  const double top =
      draw_chart(*this, {margin, plot.y, plot.width - margin, plot.height}, gpu, metric);
  const bool any =
      std::ranges::any_of(history.series(gpu.index, metric, 1), &std::optional<double>::has_value);
  if (any && plot.height > 1) {
    canvas.write_right({0, plot.y, value_width, 1}, format_value(top, info.unit, units));
    canvas.write_right({0, box.y - 1, value_width, 1}, format_value(0, info.unit, units));
  }
  canvas.write_right(canvas.write({margin, box.y, box.width - margin, box.height}, "-60 s"), "now");
}

}  // namespace memprof::top

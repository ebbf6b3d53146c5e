#include "cli/top/screen/text_views.hpp"

#include <algorithm>
#include <numeric>

#include "base/text.hpp"
#include "cli/render/formats/text.hpp"
#include "cli/top/describe.hpp"

namespace memprof::top {
namespace {

using render::Paragraph;

constexpr int widest_cell = 28;
constexpr int narrowest_text = 7;

/// Columns of text give way, widest first, so that the numbers stay whole.
std::vector<int> column_widths(const render::Table& table, int gap, int room) {
  std::vector<int> widths;
  for (std::size_t i = 0; i < table.columns.size(); ++i) {
    const int width = std::max(width_of(table.columns[i].title), widest_text(table, i));
    widths.push_back(std::min(width, widest_cell));
  }
  for (int over = std::accumulate(widths.begin(), widths.end(), -gap) +
                  gap * static_cast<int>(widths.size()) - room;
       over > 0; --over) {
    int* widest = nullptr;
    for (std::size_t i = 0; i < widths.size(); ++i) {
      const bool gives =
          table.columns[i].align == render::Align::left && widths[i] > narrowest_text;
      if (gives && (widest == nullptr || widths[i] > *widest)) widest = &widths[i];
    }
    if (widest == nullptr) break;
    --*widest;
  }
  return widths;
}

struct TableLayout {
  TableLayout(const render::Table& table, int gap, int room)
      : table(table), gap(gap), widths(column_widths(table, gap, room)) {}

  void draw_cell(Canvas& canvas, Box row, std::size_t column, const std::string& text,
                 Style style) const {
    const int x = row.x +
                  std::accumulate(widths.begin(), widths.begin() + static_cast<int>(column), 0) +
                  gap * static_cast<int>(column);
    const Box cell{x, row.y, std::min(widths[column], row.right() - x), row.height};
    if (table.columns[column].align == render::Align::left) {
      canvas.write(cell, text, style);
    } else {
      canvas.write_right(cell, text, style);
    }
  }

  void draw_header(Canvas& canvas, Box row, const std::string& marked) const {
    for (std::size_t i = 0; i < widths.size(); ++i) {
      const std::string& title = table.columns[i].title;
      draw_cell(canvas, row, i, title, title == marked ? Style::reverse : Style::strong);
    }
  }

  void draw_row(Canvas& canvas, Box row, const std::vector<render::Cell>& cells,
                bool selected) const {
    if (selected) canvas.write(row, std::string(row.width, ' '), Style::reverse);
    for (std::size_t i = 0; i < cells.size(); ++i) {
      draw_cell(canvas, row, i, cells[i].text, selected ? Style::reverse : style_of(cells[i].tone));
    }
  }

  const render::Table& table;
  int gap;
  std::vector<int> widths;
};

/// Draws the rows from `scroll` on, and returns how many there are in all.
int lay_out(Canvas& canvas, Box box, const render::Document& document, int scroll) {
  int rows = 0;
  const auto next_row = [&] { return rows++ < scroll ? Box{.width = box.width} : box.take(1); };
  for (const render::Section& section : document) {
    if (rows > 0) next_row();
    for (const render::Block& block : section) {
      if (const auto* paragraph = std::get_if<Paragraph>(&block)) {
        for (const std::string& line : wrapped(*paragraph, box.width, 1)) {
          canvas.write(next_row(), line, style_of(paragraph->tone));
        }
      } else if (const auto* table = std::get_if<render::Table>(&block)) {
        const TableLayout layout(*table, 2, box.width);
        layout.draw_header(canvas, next_row(), "");
        for (const auto& cells : table->rows) layout.draw_row(canvas, next_row(), cells, false);
      }
    }
  }
  return rows;
}

}  // namespace

void draw_table(Canvas& canvas, Box box, const render::Table& table, int selected,
                const std::string& sorted_by) {
  const TableLayout layout(table, box.width >= 100 ? 2 : 1, box.width);
  layout.draw_header(canvas, box.take(1), sorted_by);
  const int count = static_cast<int>(table.rows.size());
  for (int row = std::max(selected - box.height + 1, 0); row < count && box.height > 0; ++row) {
    layout.draw_row(canvas, box.take(1), table.rows[row], row == selected);
  }
}

void draw_document(Canvas& canvas, Box box, const render::Document& document, int& scroll) {
  const int rows = lay_out(canvas, {.width = box.width}, document, 0);
  const bool scrolls = rows > box.height;
  const Box page = box.take(box.height - (scrolls ? 1 : 0));
  scroll = std::clamp(scroll, 0, std::max(rows - page.height, 0));
  lay_out(canvas, page, document, scroll);
  if (scrolls)
    canvas.write(box, rows - scroll > page.height ? "(more below)" : "(end)", Style::faint);
}

render::Document help_page() {
  using render::Align;
  const auto heading = [](const char* text) { return Paragraph{text, render::Tone::strong}; };
  render::Table keys{
      .columns = {{"Key", Align::left},
                  {"Action", Align::left},
                  {"Key", Align::left},
                  {"Action", Align::left}},
      .rows = {
          {{"q"}, {"quit"}, {"n, right"}, {"next GPU"}},
          {{"g"}, {"grid of all GPUs, or one"}, {"p, left"}, {"previous GPU"}},
          {{"b"}, {"bottleneck and all readings"}, {"up, down"}, {"choose a process, or scroll"}},
          {{"c, C"}, {"enlarge next, previous chart"}, {"Enter, i"}, {"inspect that process"}},
          {{"s, r"}, {"sort processes, reverse"}, {"Esc"}, {"back"}}}};
  render::Section readings = {heading("Readings (N/A: the source lacks it)")};
  for (const MetricInfo& info : all_metrics()) {
    if (info.meaning != nullptr)
      readings.emplace_back(Paragraph{info.label + (": " + std::string(info.meaning))});
  }
  return {
      {keys},
      readings,
      {heading("Health"),
       Paragraph{"CRIT: a row remap failed, or rows were remapped after uncorrectable errors."},
       Paragraph{"WARN: PCIe replays are rising. HOT: at a temperature limit."},
       Paragraph{"An Ascend driver's own alarms are WARN or CRIT too."},
       Paragraph{"STALE: the source gives nothing for this GPU now, and is being asked again."}},
      {heading("Processes"),
       Paragraph{"GPU%: the share of time in which its kernels ran, on its busiest GPU. CPU%: 100 "
                 "is one core."},
       Paragraph{"A ? before a pid: paired with one of the host's pids by guess, in a container."},
       Paragraph{host_marks_key}, Paragraph{"GPU 0:2 is MIG instance 2 of GPU 0."},
       Paragraph{"A bottleneck hint rests on shares of time, for want of profiling counters."}}};
}

}  // namespace memprof::top

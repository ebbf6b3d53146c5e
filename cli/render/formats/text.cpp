#include "cli/render/formats/text.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/text.hpp"

namespace memprof::render {
namespace {

constexpr int page_width = 80;
constexpr int gap = 2;
constexpr int widest_cell = 48;
constexpr int widest_bar = 20;
constexpr int narrowest_bar = 5;

std::string cell_text(const std::string& raw) {
  std::string text = printable(raw);
  if (width_of(text) <= widest_cell) return text;
  return std::string(first_characters(text, widest_cell - 3)) + "...";
}

std::string draw(const Bar& bar, int width) {
  const int room = bar.limited ? width - 1 : width;
  const auto filled =
      static_cast<int>(std::lround((bar.share > 0 ? std::min(bar.share, 1.0) : 0) * room));
  std::string text = std::string(filled, '#') + std::string(room - filled, bar.limited ? '.' : ' ');
  if (bar.limited) text += bar.share > 1 ? '>' : '|';
  return text;
}

class Writer {
 public:
  explicit Writer(bool colour) : colour_(colour) {}

  void operator()(Paragraph paragraph) {
    if (paragraph.heading) paragraph.text = "== " + paragraph.text;
    for (const std::string& line : wrapped(paragraph, page_width, gap))
      end_line(painted(line, paragraph.tone));
  }

  void operator()(const Table& table) {
    std::vector<Layout> layouts;
    layouts.reserve(table.columns.size());
    for (std::size_t i = 0; i < table.columns.size(); ++i) layouts.push_back(measure(table, i));
    for (std::size_t next = 1; next < layouts.size();) {
      if (next > 1) end_line("");
      std::vector<Layout> part = {layouts[0], layouts[next++]};
      while (next < layouts.size() &&
             total_width(part, 0) + gap + layouts[next].width(0) <= page_width) {
        part.push_back(layouts[next++]);
      }
      write_part(table, part);
    }
  }

  void operator()(const Chart&) {}
  void operator()(const StackedBars&) {}
  void operator()(const FlameGraph&) {}

  void operator()(const SourceLines& lines) {
    int width = 0;
    for (const SourceLines::Row& row : lines.rows) width = std::max(width, width_of(row.size));
    const std::string indent(width + 2 * gap, ' ');
    const int room = page_width - width_of(indent);
    for (const SourceLines::Row& row : lines.rows) {
      std::string start = padded(row.size, width + gap, Align::right) + std::string(gap, ' ');
      for (const std::string& line : wrapped({row.place + " (" + row.what + ")"}, room, 0))
        end_line(painted(std::exchange(start, indent) + line, Tone::strong));
      constexpr std::string_view margin = "| ";
      constexpr std::string_view cut = "...";
      const std::string code = std::string(margin) + printable(row.code);
      if (!row.code.empty())
        end_line(indent + (width_of(code) <= room
                               ? code
                               : std::string(first_characters(code, room - width_of(cut))) +
                                     std::string(cut)));
      for (const std::string& text : row.beneath) {
        for (const std::string& line : wrapped({text}, room, gap)) end_line(indent + line);
      }
    }
  }

  void operator()(const Figures& figures) {
    int indent = 0;
    for (const Figure& figure : figures) indent = std::max(indent, width_of(figure.label));
    for (const auto& [label, value, rest] : figures) {
      std::string start = std::string(gap, ' ') + padded(label, indent + gap, Align::left);
      for (const std::string& line : wrapped({value + rest}, page_width - width_of(start), 0)) {
        end_line(painted(start, Tone::strong) + line);
        start.assign(width_of(start), ' ');
      }
    }
  }

  void operator()(const Command& command) {
    end_line(std::string(gap, ' ') + printable(command.text));
  }

  void end_line(const std::string& line) {
    text_ += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
  }
  const std::string& text() const { return text_; }

 private:
  struct Layout {
    std::size_t column = 0;
    int title_width = 0;
    int text_width = 0;
    bool has_bars = false;

    int width(int bar_width) const {
      return std::max(title_width, text_width + (has_bars && bar_width > 0 ? 1 + bar_width : 0));
    }
  };

  static Layout measure(const Table& table, std::size_t column) {
    const auto has_bar = [&](const auto& row) { return column < row.size() && row[column].bar; };
    return {.column = column,
            .title_width = width_of(cell_text(table.columns[column].title)),
            .text_width = std::min(widest_text(table, column), widest_cell),
            .has_bars = std::ranges::any_of(table.rows, has_bar)};
  }

  static int total_width(const std::vector<Layout>& part, int bar_width) {
    return std::accumulate(part.begin(), part.end(), -gap, [&](int sum, const Layout& layout) {
      return sum + gap + layout.width(bar_width);
    });
  }

  static std::string padded(const std::string& text, int width, Align align) {
    const std::string padding(std::max(0, width - width_of(text)), ' ');
    return align == Align::left ? text + padding : padding + text;
  }

  void write_part(const Table& table, const std::vector<Layout>& part) {
    int bar_width = widest_bar;
    while (bar_width > 0 && total_width(part, bar_width) > page_width) --bar_width;
    if (bar_width < narrowest_bar) bar_width = 0;

    std::vector<std::string> cells;
    for (const Layout& layout : part) {
      const Column& column = table.columns[layout.column];
      const Align align = layout.has_bars && bar_width > 0 ? Align::left : column.align;
      cells.push_back(
          painted(padded(cell_text(column.title), layout.width(bar_width), align), Tone::strong));
    }
    end_line(joined(cells, std::string(gap, ' ')));

    for (const std::vector<Cell>& row : table.rows) {
      cells.clear();
      for (const Layout& layout : part) {
        const Cell cell = layout.column < row.size() ? row[layout.column] : Cell{};
        Align align = table.columns[layout.column].align;
        std::string text = cell_text(cell.text);
        if (layout.has_bars && bar_width > 0) {
          text = padded(text, layout.text_width, align);
          if (cell.bar) text += ' ' + draw(*cell.bar, bar_width);
          align = Align::left;
        }
        cells.push_back(painted(padded(text, layout.width(bar_width), align), cell.tone));
      }
      end_line(joined(cells, std::string(gap, ' ')));
    }
  }

  std::string painted(const std::string& text, Tone tone) const {
    constexpr std::array codes = {"", "1", "1;32", "1;31", "33"};
    if (!colour_ || tone == Tone::plain) return text;
    return "\x1b[" + std::string(codes[static_cast<std::size_t>(tone)]) + "m" + text + "\x1b[0m";
  }

  bool colour_;
  std::string text_;
};

}  // namespace

std::vector<std::string> wrapped(const Paragraph& paragraph, int width, int indent) {
  constexpr int least_room = 8;
  width = std::max(width, indent + least_room);
  std::vector<std::string> lines = {std::string(paragraph.remark ? indent : 0, ' ')};
  bool first = true;
  for (const std::string& whole : split_at(printable(paragraph.text), ' ')) {
    std::string_view word = whole;
    const auto room = [&] { return width - width_of(lines.back()); };
    if (!std::exchange(first, false)) {
      if (width_of(word) < room()) {
        lines.back() += ' ';
      } else {
        lines.emplace_back(indent, ' ');
      }
    }
    // A path stays whole, so that it can be copied.
    for (std::string_view start;
         !word.starts_with('/') && (start = first_characters(word, room())) != word;) {
      lines.back() += start;
      word.remove_prefix(start.size());
      lines.emplace_back(indent, ' ');
    }
    lines.back() += word;
  }
  return lines;
}

int widest_text(const Table& table, std::size_t column) {
  int width = 0;
  for (const std::vector<Cell>& row : table.rows) {
    if (column < row.size()) width = std::max(width, width_of(row[column].text));
  }
  return width;
}

std::string to_text(const Document& document, bool colour) {
  std::string text;
  for (const Section& section : document) {
    Writer writer(colour);
    for (const Block& block : section) std::visit(writer, block);
    text += (text.empty() || writer.text().empty() ? "" : "\n") + writer.text();
  }
  return text;
}

}  // namespace memprof::render

// What a report says, apart from how a format lays it out. Text here is raw: each format escapes
// it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/units.hpp"

namespace memprof::render {

enum class Tone : std::uint8_t { plain, strong, good, bad, warning };

/// What memory is for. Each has one colour wherever it is drawn.
enum class Hue : std::uint8_t {
  none,
  weights,
  kv_cache,
  activations,
  workspace,
  other,
  gradients,
  optimizer,
  logits,
  overhead,  ///< What is no tensor.
};

struct Paragraph {
  std::string text;
  Tone tone = Tone::plain;
  /// A remark on what stands above it.
  bool remark = false;
  /// A brief report leaves it out.
  bool aside = false;
  /// It opens a part of the report.
  bool heading = false;
};

struct Bar {
  /// From 0 to 1, or more when it passes its limit.
  double share = 0;
  /// Whether 1 is a limit, such as a card's capacity, that should be drawn.
  bool limited = false;
  Hue hue = Hue::none;
};

struct Cell {
  std::string text;
  std::optional<Bar> bar;
  Tone tone = Tone::plain;
};

enum class Align : std::uint8_t { left, right };

struct Column {
  std::string title;
  Align align = Align::right;
};

/// The first column names the rows. A row may have fewer cells than there are columns.
struct Table {
  std::vector<Column> columns;
  std::vector<std::vector<Cell>> rows;
};

struct Point {
  double x = 0;
  double y = 0;
  /// Shown on hover.
  std::string value;
  /// Written beside it.
  std::string name;
};

struct Curve {
  enum class Style : std::uint8_t { line, dots, area, limit, guide };
  std::string name;
  Style style = Style::line;
  std::vector<Point> points;
  Hue hue = Hue::none;
};

/// A named stretch of the x axis.
struct Band {
  std::string name;
  double from = 0;
  double to = 0;
};

/// Only HTML draws it. An area is filled down to the axis, and hides the areas before it.
struct Chart {
  std::string title;
  std::string x_label;
  std::string y_label;
  bool log_x = false;
  bool log_y = false;
  /// Marks on the x axis, where round numbers would not do.
  std::vector<std::pair<double, std::string>> x_ticks;
  std::vector<Curve> curves;
  /// In place of marks.
  std::vector<Band> bands;
};

struct Part {
  std::string name;
  std::int64_t bytes = 0;
  Hue hue = Hue::none;
};

/// A bar of parts, against a card.
struct StackedBar {
  std::string name;
  std::vector<Part> parts;
  std::optional<std::int64_t> capacity_bytes;
  /// At its end, as "9.10 GiB of 14.56 GiB".
  std::string total;
  Tone tone = Tone::plain;
};

/// Only HTML draws them, and to one scale.
struct StackedBars {
  std::vector<StackedBar> bars;
  Units units = Units::binary;
};

struct Figure {
  std::string label;
  std::string value;
  /// Continues the value as a sentence, from its first space or mark on.
  std::string rest;
};

/// The few that answer the reader's questions.
using Figures = std::vector<Figure>;

/// A line to paste, which no format breaks.
struct Command {
  std::string text;
};

/// Lines of a program, each with what it holds.
struct SourceLines {
  struct Row {
    std::string size;
    Bar bar;
    /// As "train.py:6".
    std::string place;
    std::string what;
    std::string code;
    /// What it calls in libraries.
    std::vector<std::string> beneath;
  };
  std::vector<Row> rows;
};

struct FlameBox {
  std::string name;
  std::string size;
  /// Shown on hover.
  std::string about;
  /// Its children's add up to no more.
  std::int64_t width = 0;
  bool own = false;
  /// None where it has several.
  Hue hue = Hue::none;
  /// In a comparison, in place of a hue: from -1, gone, to 1, new.
  std::optional<double> growth;
  std::vector<FlameBox> children;
};

/// Only HTML draws it.
struct FlameGraph {
  std::string title;
  FlameBox root;
  std::vector<Part> legend;
};

using Block =
    std::variant<Paragraph, Table, Chart, Command, StackedBars, Figures, SourceLines, FlameGraph>;
using Section = std::vector<Block>;
using Document = std::vector<Section>;

inline Paragraph remark(std::string text) { return {.text = std::move(text), .remark = true}; }
inline Paragraph aside(std::string text) {
  return {.text = std::move(text), .remark = true, .aside = true};
}
inline Paragraph heading(std::string text) {
  return {.text = std::move(text), .tone = Tone::strong, .heading = true};
}

}  // namespace memprof::render

// Lays a Document out for a pull request or a browser, and cells for a spreadsheet.
#pragma once

#include <span>
#include <string_view>

#include "base/json.hpp"
#include "cli/render/document.hpp"

namespace memprof::render {

/// GitHub's flavour.
std::string to_markdown(const Document& document);

/// A whole page that has no script and asks for nothing else.
std::string to_html(const Document& document);
std::string escape_html(std::string_view text);
/// An HTML figure.
std::string draw_chart(const Chart& chart);
std::string draw_flame_graph(const FlameGraph& graph);
std::string draw_lines(const SourceLines& lines);
/// A swatch for each hue, with the names of its parts.
std::string legend_of(const std::vector<Part>& parts);
/// As a style, which the page's own rules use.
std::string colour_of(Hue hue);

/// With its line end. A cell that a spreadsheet would take for a formula gets an apostrophe.
std::string csv_row(std::span<const std::string> cells);

/// Objects with the keys of `blank`, each after a cell for the model.
std::string csv_of(const std::string& model, const OrderedJson& blank, const OrderedJson& results);

}  // namespace memprof::render

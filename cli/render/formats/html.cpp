#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>

#include "base/text.hpp"
#include "cli/render/formats/markup.hpp"

namespace memprof::render {
namespace {

constexpr const char* style =
#include "embedded/report.css.inc"
    ;

/// Keeps a figure in line with those that have a bar.
constexpr const char* empty_bar = R"(<span class="bar"></span>)";

const char* class_of(Tone tone) {
  constexpr std::array names = {"", "strong", "good", "bad", "warning"};
  return names[static_cast<std::size_t>(tone)];
}

const char* class_of(Align align) { return align == Align::left ? "left" : "right"; }

std::string cell_of(const Cell& cell, Align align, bool among_bars) {
  std::string bar = among_bars ? empty_bar : "";
  if (cell.bar) {
    const double share = cell.bar->share > 0 ? std::min(cell.bar->share, 1.0) : 0;
    bar = fmt::format(R"(<span class="bar{}"><span style="width:{:.1f}%;{}"></span></span>)",
                      cell.bar->limited ? " limited" : "", 100 * share, colour_of(cell.bar->hue));
  }
  return fmt::format(R"(<td class="{} {}">{}{}</td>)", class_of(align), class_of(cell.tone),
                     escape_html(trimmed(cell.text)), bar);
}

std::string table_of(const Table& table) {
  std::string html = R"(<div class="scroll"><table><thead><tr>)";
  std::vector<bool> has_bars(table.columns.size());
  for (const std::vector<Cell>& row : table.rows) {
    for (std::size_t i = 0; i < std::min(row.size(), has_bars.size()); ++i)
      has_bars[i] = has_bars[i] || row[i].bar;
  }
  for (std::size_t i = 0; i < table.columns.size(); ++i) {
    html += fmt::format(R"(<th class="{}">{}{}</th>)", class_of(table.columns[i].align),
                        escape_html(table.columns[i].title), has_bars[i] ? empty_bar : "");
  }
  html += "</tr></thead><tbody>\n";
  for (const std::vector<Cell>& row : table.rows) {
    html += "<tr>";
    for (std::size_t i = 0; i < table.columns.size(); ++i) {
      html += cell_of(i < row.size() ? row[i] : Cell{}, table.columns[i].align, has_bars[i]);
    }
    html += "</tr>\n";
  }
  return html + "</tbody></table></div>\n";
}

std::string tiles_of(const Figures& figures) {
  std::string html;
  for (const auto& [label, value, rest] : figures) {
    html += fmt::format(
        "<div><dt>{}</dt><dd><b>{}</b> {}</dd></div>\n", escape_html(label), escape_html(value),
        escape_html(rest.substr(std::min(rest.find_first_not_of(":,; "), rest.size()))));
  }
  return html.empty() ? "" : "<dl class=\"figures\">\n" + html + "</dl>\n";
}

std::string bars_of(const StackedBars& stacks) {
  double longest = 1;
  for (const StackedBar& stack : stacks.bars) {
    double sum = 0;
    for (const Part& part : stack.parts) sum += std::max(0.0, static_cast<double>(part.bytes));
    longest = std::max({longest, sum, static_cast<double>(stack.capacity_bytes.value_or(0))});
  }
  const auto share = [&](std::int64_t bytes) { return 100 * static_cast<double>(bytes) / longest; };
  std::string html;
  std::vector<Part> legend;
  for (const StackedBar& stack : stacks.bars) {
    html += fmt::format(R"(<p><b>{}</b> <span class="{}">{}</span></p><div class="stack">)",
                        escape_html(stack.name), class_of(stack.tone), escape_html(stack.total));
    double filled = 0;
    for (const auto& [name, bytes, hue] : stack.parts) {
      if (bytes <= 0) continue;
      filled += share(bytes);
      html += fmt::format(R"(<span style="width:{0:.2f}%;{1}" title="{2}"><span>{2}</span></span>)",
                          share(bytes), colour_of(hue),
                          escape_html(name + " " + format_size(bytes, stacks.units)));
      legend.push_back({name, bytes, hue});
    }
    if (const auto capacity = stack.capacity_bytes) {
      html += fmt::format(
          R"(<i style="width:{0:.2f}%"></i><u style="left:{0:.2f}%;width:{1:.2f}%"></u>)",
          share(*capacity), std::max(0.0, filled - share(*capacity)));
    }
    html += "</div>\n";
  }
  html += R"(<p class="legend">)" + legend_of(legend);
  if (std::ranges::any_of(stacks.bars, [](const StackedBar& s) { return !!s.capacity_bytes; }))
    html += R"(<span class="outline">capacity</span>)";
  return R"(<figure class="stacks">)" + html + "</p></figure>\n";
}

/// The others stand side by side, where there is room.
bool takes_whole_width(const Section& section) {
  return std::ranges::any_of(section,
                             [](const Block& block) {
                               const auto* table = std::get_if<Table>(&block);
                               return std::holds_alternative<StackedBars>(block) ||
                                      std::holds_alternative<FlameGraph>(block) ||
                                      (table != nullptr && table->columns.size() > 5);
                             }) ||
         std::ranges::none_of(section, [](const Block& block) {
           return std::holds_alternative<Table>(block) || std::holds_alternative<Chart>(block);
         });
}

}  // namespace

std::string colour_of(Hue hue) {
  constexpr std::array names = {"faint", "weights",   "kv-cache",  "activations", "workspace",
                                "other", "gradients", "optimizer", "logits",      "overhead"};
  return fmt::format("--colour:var(--{})", names[static_cast<std::size_t>(hue)]);
}

std::string legend_of(const std::vector<Part>& parts) {
  std::map<Hue, std::vector<std::string>> legend;
  for (const auto& [name, bytes, hue] : parts) {
    if (std::ranges::count(legend[hue], name) == 0) legend[hue].push_back(name);
  }
  std::string html;
  for (const auto& [hue, names] : legend)
    html +=
        fmt::format(R"(<span style="{}">{}</span>)", colour_of(hue), escape_html(joined(names)));
  return html;
}

std::string escape_html(std::string_view text) {
  std::string html;
  for (const char c : printable(text)) {
    switch (c) {
      case '&':
        html += "&amp;";
        break;
      case '<':
        html += "&lt;";
        break;
      case '>':
        html += "&gt;";
        break;
      case '"':
        html += "&quot;";
        break;
      default:
        html += c;
    }
  }
  return html;
}

std::string to_html(const Document& document) {
  std::string title;
  std::string body;
  for (const Section& section : document) {
    if (section.empty()) continue;
    body += takes_whole_width(section) ? "<section class=\"whole\">\n" : "<section>\n";
    for (const Block& block : section) {
      if (const auto* table = std::get_if<Table>(&block)) body += table_of(*table);
      if (const auto* chart = std::get_if<Chart>(&block)) body += draw_chart(*chart);
      if (const auto* figures = std::get_if<Figures>(&block)) body += tiles_of(*figures);
      if (const auto* stacks = std::get_if<StackedBars>(&block)) body += bars_of(*stacks);
      if (const auto* lines = std::get_if<SourceLines>(&block)) body += draw_lines(*lines);
      if (const auto* graph = std::get_if<FlameGraph>(&block)) body += draw_flame_graph(*graph);
      if (const auto* command = std::get_if<Command>(&block))
        body += "<pre>" + escape_html(command->text) + "</pre>\n";
      const auto* paragraph = std::get_if<Paragraph>(&block);
      if (paragraph == nullptr) continue;
      const std::string text = escape_html(paragraph->text);
      if (title.empty() && paragraph->tone == Tone::strong) {
        title = text;
        body += "<h1>" + text + "</h1>\n";
      } else if (paragraph->heading) {
        body += "<h2>" + text + "</h2>\n";
      } else {
        body += fmt::format("<p class=\"{}\">{}</p>\n",
                            paragraph->remark ? "remark" : class_of(paragraph->tone), text);
      }
    }
    body += "</section>\n";
  }
  return fmt::format(R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<link rel="icon" href="data:,">
<title>{}</title>
<style>
{}</style></head>
<body><main class="report">
{}</main></body></html>
)",
                     title.empty() ? "memprof" : title, style, body);
}

}  // namespace memprof::render

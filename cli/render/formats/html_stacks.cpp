// Source lines and flame graphs in HTML. A flame graph is nested boxes, so it needs no script, and
// its text is clipped and searched by the browser.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "cli/render/formats/markup.hpp"

namespace memprof::render {
namespace {

std::string flame_colour(const FlameBox& box) {
  if (!box.growth) return box.hue == Hue::none ? "--colour:var(--mixed)" : colour_of(box.hue);
  constexpr double faintest = 0.2;
  const double strength = *box.growth == 0 ? 0 : std::clamp(std::abs(*box.growth), faintest, 1.0);
  return fmt::format("--colour:color-mix(in srgb,var(--{}) {:.0f}%,var(--mixed))",
                     *box.growth > 0 ? "grew" : "shrank", 100 * strength);
}

std::string draw_box(const FlameBox& box, std::int64_t parent_width) {
  const double share =
      static_cast<double>(box.width) / static_cast<double>(std::max<std::int64_t>(1, parent_width));
  std::string html = fmt::format(
      R"(<div style="width:{:.3f}%"><p class="{}" style="{}" tabindex="0" title="{}">{} <small>{}</small></p>)",
      100 * share, box.own ? "own" : "", flame_colour(box),
      escape_html(box.name + ", " + box.size + (box.about.empty() ? "" : ": " + box.about)),
      escape_html(box.name), escape_html(box.size));
  for (const FlameBox& child : box.children) html += draw_box(child, box.width);
  return html + "</div>\n";
}

}  // namespace

std::string draw_flame_graph(const FlameGraph& graph) {
  return fmt::format(
      "<figure><figcaption>{}</figcaption><p class=\"remark\">Each box calls those beneath it, and "
      "your own lines are bold. Point at a box for its source, and click it to widen it.</p>\n"
      "<div class=\"flame\">{}</div><p class=\"legend\">{}</p></figure>\n",
      escape_html(graph.title), draw_box(graph.root, graph.root.width), legend_of(graph.legend));
}

std::string draw_lines(const SourceLines& lines) {
  std::string html;
  for (const SourceLines::Row& row : lines.rows) {
    std::string beneath;
    for (const std::string& text : row.beneath)
      beneath += "<p class=\"remark\">" + escape_html(text) + "</p>";
    html += fmt::format(
        R"(<tr><td class="right">{}<span class="bar"><span style="width:{:.1f}%;{}"></span></span></td><td><b>{}</b> ({}){}{}</td></tr>)"
        "\n",
        escape_html(row.size), 100 * std::clamp(row.bar.share, 0.0, 1.0), colour_of(row.bar.hue),
        escape_html(row.place), escape_html(row.what),
        row.code.empty() ? "" : "<br><code>" + escape_html(row.code) + "</code>", beneath);
  }
  return "<table class=\"lines\"><tbody>\n" + html + "</tbody></table>\n";
}

}  // namespace memprof::render

// Draws a Chart as SVG. Values appear on hover or touch through CSS alone.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "base/text.hpp"
#include "cli/render/formats/markup.hpp"

namespace memprof::render {
namespace {

constexpr double width = 460;
constexpr double height = 262;
constexpr double left = 44;
constexpr double right = width - 14;
constexpr double top = 40;
constexpr double bottom = height - 36;
constexpr int colours = 4;
constexpr double px_a_letter = 6;
constexpr double least_tick_px = 34;

using Ticks = std::vector<std::pair<double, std::string>>;

struct ChartAxis {
  bool log = false;
  double from_px = 0;
  double to_px = 0;
  double least = std::numeric_limits<double>::infinity();
  double most = -std::numeric_limits<double>::infinity();

  bool takes(double value) const {
    return std::abs(value) < 1e30 && (log ? value > 1e-30 : value >= 0);
  }
  void include(double value) {
    least = std::min(least, log ? value : 0);
    most = std::max(most, value);
  }
  double place(double value) const {
    const auto scaled = [&](double v) { return log ? std::log(v) : v; };
    const double span = scaled(most) - scaled(least);
    return from_px + (to_px - from_px) * (span > 0 ? (scaled(value) - scaled(least)) / span : 0.5);
  }
  Ticks ticks() const {
    Ticks marks;
    if (most <= least) return marks;
    if (log) {
      for (auto power = static_cast<int>(std::ceil(std::log10(least))); std::pow(10, power) <= most;
           ++power) {
        marks.emplace_back(std::pow(10, power), fmt::format("{:g}", std::pow(10, power)));
      }
      return marks;
    }
    const double decade = std::pow(10, std::floor(std::log10(most / 4)));
    const double step = decade * (most / decade > 20 ? 5 : most / decade > 8 ? 2 : 1);
    for (int i = 0; i <= 10 && i * step <= most; ++i)
      marks.emplace_back(i * step, fmt::format("{:g}", i * step));
    return marks;
  }
};

std::string draw_axes(const Chart& chart, const ChartAxis& x, const ChartAxis& y) {
  std::string svg;
  for (const auto& [value, label] : y.ticks()) {
    svg += fmt::format(
        R"(<path class="grid" d="M{0} {1:.1f}H{2}"/><text x="{3}" y="{1:.1f}" dy="4" text-anchor="end">{4}</text>)",
        left, y.place(value), right, left - 6, label);
  }
  // A name that is too long for its band goes on a second row, and one with no room there is left
  // out.
  std::array<double, 2> row_ends = {0, 0};
  for (const auto& [name, from, to] : chart.bands) {
    constexpr double row_px = 11;
    svg += fmt::format(R"(<path class="edge" d="M{:.1f} {}V{}"/>)", x.place(to), top, bottom + 4);
    const double half = px_a_letter * (width_of(name) + 1) / 2;
    const double middle = std::min(x.place((from + to) / 2), width - half);
    const auto row =
        std::ranges::find_if(row_ends, [&](double end) { return end <= middle - half; });
    if (name.empty() || row == row_ends.end()) continue;
    *row = middle + half;
    svg += fmt::format(R"(<text x="{:.1f}" y="{}" text-anchor="middle">{}</text>)", middle,
                       bottom + row_px * static_cast<double>(row - row_ends.begin() + 1),
                       escape_html(name));
  }
  double last_px = -width;
  for (const auto& [value, label] :
       chart.x_ticks.empty() && chart.bands.empty() ? x.ticks() : chart.x_ticks) {
    const double room = std::max(least_tick_px, px_a_letter * (width_of(label) + 1));
    if (!x.takes(value) || x.place(value) - last_px < room) continue;
    last_px = std::min(x.place(value), width - px_a_letter * width_of(label) / 2);
    svg += fmt::format(R"(<text x="{:.1f}" y="{}" text-anchor="middle">{}</text>)", last_px,
                       bottom + 16, escape_html(label));
  }
  return svg +
         fmt::format(
             R"(<text x="{}" y="{}" text-anchor="middle">{}</text><text x="2" y="{}">{}</text>)",
             (left + right) / 2, height - 3, escape_html(chart.x_label), top - 9,
             escape_html(chart.y_label));
}

const char* class_of(Curve::Style style) {
  constexpr std::array names = {"line", "dots", "area", "limit", "guide"};
  return names[static_cast<std::size_t>(style)];
}

/// Returns the curve, and adds what can be pointed at to `targets`, which go above every curve.
std::string draw_curve(const Curve& curve, const ChartAxis& x, const ChartAxis& y,
                       std::string& targets) {
  using enum Curve::Style;
  std::string path;
  std::string marks;
  for (std::size_t i = 0; i < curve.points.size(); ++i) {
    const Point& point = curve.points[i];
    const double px = x.place(point.x);
    const double py = y.place(point.y);
    path += fmt::format("{}{:.1f} {:.1f}", path.empty() ? 'M' : 'L', px, py);
    if (curve.style >= limit) continue;
    std::string hit = fmt::format(R"(<circle class="hit" cx="{:.1f}" cy="{:.1f}" r="9"/>)", px, py);
    if (curve.style == area) {
      const double from = i == 0 ? px : (px + x.place(curve.points[i - 1].x)) / 2;
      const double to =
          i + 1 == curve.points.size() ? px : (px + x.place(curve.points[i + 1].x)) / 2;
      hit = fmt::format(R"(<path class="hit" d="M{:.1f} {:.1f}H{:.1f}V{}H{:.1f}Z"/>)", from, py, to,
                        bottom, from);
    } else {
      marks += fmt::format(R"(<circle class="dot" cx="{:.1f}" cy="{:.1f}" r="3.5"/>)", px, py);
    }
    targets +=
        fmt::format("<g class=\"point\" tabindex=\"{}\">{}<text x=\"2\" y=\"13\">{}</text></g>\n",
                    curve.style == area ? -1 : 0, hit, escape_html(point.value));
  }
  if (path.empty() || curve.style == dots) return marks;
  if (curve.style == area) path += fmt::format("V{}H{:.1f}Z", bottom, x.place(curve.points[0].x));
  return fmt::format(R"(<path class="{}" d="{}"/>{})", class_of(curve.style), path, marks);
}

/// Each goes on the nearest line at which it hides no other name and no point.
std::string draw_names(const std::vector<Curve>& curves, const ChartAxis& x, const ChartAxis& y) {
  constexpr double line_px = 11;
  constexpr double gap_px = 6;
  struct Span {
    double from, to, line;
  };
  std::vector<Span> taken;
  std::vector<const Point*> named;
  for (const Curve& curve : curves) {
    for (const Point& point : curve.points) {
      if (point.name.empty()) continue;
      named.push_back(&point);
      taken.push_back(
          {x.place(point.x) - gap_px / 2, x.place(point.x) + gap_px / 2, y.place(point.y)});
    }
  }
  std::string svg;
  for (const Point* point : named) {
    const double px = x.place(point->x);
    const double py = y.place(point->y);
    const double length = px_a_letter * width_of(point->name);
    // To the right and to the left, ever further above and below.
    for (int attempt = 0; attempt < 4 * static_cast<int>(height / line_px); ++attempt) {
      const bool is_left = attempt % 2 == 1;
      const int lines = (attempt / 2 % 2 == 1 ? -1 : 1) * ((attempt + 2) / 4);
      const double from = is_left ? px - gap_px - length : px + gap_px;
      const Span place{from, from + length, py + lines * line_px};
      const auto is_hit = [&](const Span& other) {
        return other.from < place.to && place.from < other.to &&
               std::abs(other.line - place.line) < line_px - 1;
      };
      if (from < left || place.to > width || place.line < top || place.line > bottom - gap_px ||
          std::ranges::any_of(taken, is_hit))
        continue;
      taken.push_back(place);
      const double end = is_left ? place.to : from;
      if (lines != 0)
        svg += fmt::format(R"(<path class="edge" d="M{:.1f} {:.1f}L{:.1f} {:.1f}"/>)", px, py, end,
                           place.line);
      svg += fmt::format(R"(<text x="{:.1f}" y="{:.1f}" dy="4" text-anchor="{}">{}</text>)", end,
                         place.line, is_left ? "end" : "start", escape_html(point->name));
      break;
    }
  }
  return svg;
}

}  // namespace

std::string draw_chart(const Chart& chart) {
  ChartAxis x{.log = chart.log_x, .from_px = left, .to_px = right};
  ChartAxis y{.log = chart.log_y, .from_px = bottom, .to_px = top};
  std::vector<Curve> curves = chart.curves;
  for (Curve& curve : curves) {
    std::erase_if(curve.points, [&](const Point& p) { return !x.takes(p.x) || !y.takes(p.y); });
    for (const Point& point : curve.points) {
      x.include(point.x);
      y.include(point.y);
    }
  }
  if (x.most < x.least) return "";
  y.most *= y.log ? 1.6 : 1.08;
  std::string drawn;
  std::string targets;
  std::string legend;
  for (std::ptrdiff_t i = 0; i < std::ssize(curves); ++i) {
    const Curve& curve = curves[i];
    const std::string colour = curve.style >= Curve::Style::area
                                   ? colour_of(curve.hue)
                                   : fmt::format("--colour:var(--c{})", i % colours);
    drawn += fmt::format("<g style=\"{}\">{}</g>\n", colour, draw_curve(curve, x, y, targets));
    legend += fmt::format(R"(<span class="{}" style="{}">{}</span>)", class_of(curve.style), colour,
                          escape_html(curve.name));
  }
  return fmt::format(
      "<figure><figcaption>{0}</figcaption>\n<svg viewBox=\"0 0 {1} {2}\" role=\"group\" "
      "aria-label=\"{0}\">\n{3}{4}</svg>"
      "<p class=\"legend\">{5}</p></figure>\n",
      escape_html(chart.title), width, height,
      drawn + draw_axes(chart, x, y) + draw_names(curves, x, y), targets, legend);
}

}  // namespace memprof::render

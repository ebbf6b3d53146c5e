// A grid of styled characters. Everything is drawn on one, and only the Terminal knows ncurses.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/text.hpp"
#include "cli/render/document.hpp"

namespace memprof::top {

enum class Style : std::uint8_t {
  plain,
  strong,
  faint,
  reverse,
  green,
  yellow,
  red,
  cyan,
  magenta,
  blue
};

Style style_of(render::Tone tone);

struct Box {
  int x = 0;
  int y = 0;
  int width = 0;
  int height = 0;

  int right() const { return x + width; }
  /// Removes up to `rows` from the top, and returns them.
  Box take(int rows);
};

class Canvas {
 public:
  struct Cell {
    char32_t character = ' ';
    Style style = Style::plain;
  };

  Canvas(int width, int height, bool unicode, bool colour);

  Box box() const { return {.width = width_, .height = height_}; }
  bool unicode() const { return unicode_; }
  bool colour() const { return colour_; }
  const Cell& at(int x, int y) const { return cells_[y * width_ + x]; }

  /// What falls outside is dropped.
  void put(int x, int y, char32_t character, Style style);

  /// Writes any bytes safely on the first row of `box`, and returns what is left of that row. Text
  /// that does not fit ends in ~, so that a cut number cannot pass for a whole one.
  Box write(Box box, std::string_view text, Style style = Style::plain);
  /// The same from the right.
  Box write_right(Box box, std::string_view text, Style style = Style::plain);

 private:
  int width_;
  int height_;
  bool unicode_;
  bool colour_;
  std::vector<Cell> cells_;
};

}  // namespace memprof::top

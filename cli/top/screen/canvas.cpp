#include "cli/top/screen/canvas.hpp"

#include <algorithm>
#include <array>
#include <cwchar>

#include "base/text.hpp"

namespace memprof::top {

Style style_of(render::Tone tone) {
  constexpr std::array styles = {Style::plain, Style::strong, Style::green, Style::red,
                                 Style::yellow};
  return styles[static_cast<std::size_t>(tone)];
}

Box Box::take(int rows) {
  const Box top{x, y, width, std::clamp(rows, 0, std::max(height, 0))};
  y += top.height;
  height -= top.height;
  return top;
}

Canvas::Canvas(int width, int height, bool unicode, bool colour)
    : width_(width),
      height_(height),
      unicode_(unicode),
      colour_(colour),
      cells_(static_cast<std::size_t>(width) * height) {}

void Canvas::put(int x, int y, char32_t character, Style style) {
  if (x >= 0 && x < width_ && y >= 0 && y < height_) cells_[y * width_ + x] = {character, style};
}

Box Canvas::write(Box box, std::string_view text, Style style) {
  if (box.height <= 0 || box.width <= 0) return box;
  std::u32string characters = characters_of(text);
  if (std::ssize(characters) > box.width) {
    characters.resize(box.width);
    characters.back() = '~';
  }
  for (const char32_t character : characters) {
    // A character that is not one column wide would shift the rest of its row.
    const bool fits =
        character < 0x80 || (unicode_ && wcwidth(static_cast<wchar_t>(character)) == 1);
    put(box.x++, box.y, fits ? character : '?', style);
    --box.width;
  }
  return box;
}

Box Canvas::write_right(Box box, std::string_view text, Style style) {
  const int width = std::clamp(width_of(text), 0, std::max(box.width, 0));
  write({box.right() - width, box.y, width, box.height}, text, style);
  box.width -= width;
  return box;
}

}  // namespace memprof::top

#include "cli/render/formats/text.hpp"

#include <gmock/gmock.h>

#include "base/text.hpp"

namespace memprof::render {
namespace {

TEST(Text, AlignsColumnsAndDrawsBars) {
  const Table table{.columns = {{.title = "name", .align = Align::left}, {.title = "size"}},
                    .rows = {{{.text = "é"}, {.text = "5", .bar = Bar{0.5, true}}},
                             {{.text = "b"}, {.text = "12", .bar = Bar{1.2, true}}}}};
  EXPECT_EQ(to_text({{table}}, false),
            "name  size\n"
            "é      5 ##########.........|\n"
            "b     12 ###################>\n");
}

TEST(Text, NeverPassesEightyColumns) {
  Table table{.rows = {{}}};
  for (int i = 0; i < 12; ++i) {
    table.columns.push_back({.title = "column " + std::to_string(i)});
    table.rows[0].push_back({.text = "123456789", .bar = Bar{1}});
  }
  const std::string text =
      to_text({{table, Paragraph{.text = "a " + std::string(200, 'x') + " b"}}}, false);
  for (const std::string& line : split_at(text, '\n')) EXPECT_LE(line.size(), 80) << line;
  EXPECT_THAT(text, ::testing::HasSubstr("column 11"));
  EXPECT_EQ(std::ranges::count(text, 'x'), 200);
}

TEST(Text, ColoursOnlyOnRequestAndNeverFromTheText) {
  const Document document = {{Paragraph{.text = "\x1b[2J", .tone = Tone::bad}}};
  EXPECT_EQ(to_text(document, false), "\\x1b[2J\n");
  EXPECT_EQ(to_text(document, true), "\x1b[1;31m\\x1b[2J\x1b[0m\n");
}

}  // namespace
}  // namespace memprof::render

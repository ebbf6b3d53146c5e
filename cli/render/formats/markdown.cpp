#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "base/text.hpp"
#include "cli/render/formats/markup.hpp"

namespace memprof::render {
namespace {

std::string escaped(std::string_view raw) {
  const std::string text = printable(trimmed(raw));
  const std::size_t digits = text.find_first_not_of("0123456789");
  std::string result;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    const char next = i + 1 < text.size() ? text[i + 1] : ' ';
    const bool starts_list =
        i == digits && next == ' ' && (i == 0 ? c == '-' || c == '+' : c == '.' || c == ')');
    const bool rule =
        i == 0 && text.find_first_not_of("-= ") == std::string::npos && text.size() > 1;
    if (c == '<' || c == '>' || c == '&') {
      result += escape_html({&c, 1});
    } else if (c == '@' || (c == ':' && next != ' ') ||
               (c == '.' && lower_case(result).ends_with("www"))) {
      // GitHub finds mentions, emoji and links even behind a backslash; a word joiner stops it.
      result += std::string(1, c) + "&#8288;";
    } else {
      if (starts_list || rule || std::string_view("\\`*_[]|~#$").find(c) != std::string_view::npos)
        result += '\\';
      result += c;
    }
  }
  return result;
}

std::string toned(const std::string& raw, Tone tone) {
  const std::string text = escaped(raw);
  return tone == Tone::plain || text.empty() ? text : "**" + text + "**";
}

std::string markdown_table(const Table& table) {
  std::string text = "|";
  std::string rule = "|";
  for (const Column& column : table.columns) {
    text += " " + escaped(column.title) + " |";
    rule += column.align == Align::left ? "---|" : "--:|";
  }
  text += "\n" + rule + "\n";
  for (const std::vector<Cell>& row : table.rows) {
    text += "|";
    for (std::size_t i = 0; i < table.columns.size(); ++i) {
      text += " " + (i < row.size() ? toned(row[i].text, row[i].tone) : "") + " |";
    }
    text += "\n";
  }
  return text;
}

std::string markdown_list(const SourceLines& lines) {
  std::string text;
  for (const SourceLines::Row& row : lines.rows) {
    text += fmt::format("- {} ({})\n", toned(row.size + " " + row.place, Tone::strong),
                        escaped(row.what));
    const std::string ticks(1 + std::ranges::count(row.code, '`'), '`');
    if (!row.code.empty()) text += fmt::format("  - {0} {1} {0}\n", ticks, printable(row.code));
    for (const std::string& callee : row.beneath) text += "  - " + escaped(callee) + "\n";
  }
  return text;
}

}  // namespace

std::string to_markdown(const Document& document) {
  std::vector<std::string> blocks;
  for (const Section& section : document) {
    bool in_list = false;
    for (const Block& block : section) {
      const auto* paragraph = std::get_if<Paragraph>(&block);
      const bool item = paragraph != nullptr && paragraph->remark;
      if (item && !in_list) blocks.emplace_back();
      if (item) {
        blocks.back() += "- " + escaped(paragraph->text) + "\n";
      } else if (paragraph != nullptr) {
        const bool title = blocks.empty() && paragraph->tone == Tone::strong;
        blocks.push_back((title                ? "### " + escaped(paragraph->text)
                          : paragraph->heading ? "#### " + escaped(paragraph->text)
                                               : toned(paragraph->text, paragraph->tone)) +
                         "\n");
      } else if (const auto* figures = std::get_if<Figures>(&block)) {
        std::string list;
        for (const auto& [label, value, rest] : *figures)
          list += fmt::format("- {}: {}\n", toned(label, Tone::strong), escaped(value + rest));
        if (!list.empty()) blocks.push_back(list);
      } else if (const auto* table = std::get_if<Table>(&block)) {
        blocks.push_back(markdown_table(*table));
      } else if (const auto* lines = std::get_if<SourceLines>(&block)) {
        blocks.push_back(markdown_list(*lines));
      } else if (const auto* command = std::get_if<Command>(&block)) {
        // Fenced, since an indented block would join a list above it.
        const std::string fence(3 + std::ranges::count(command->text, '~'), '~');
        blocks.push_back(fmt::format("{0}\n{1}\n{0}\n", fence, printable(command->text)));
      }
      in_list = item;
    }
  }
  return joined(blocks, "\n");
}

}  // namespace memprof::render

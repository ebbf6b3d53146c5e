#include "base/text.hpp"

#include <fmt/format.h>
#include <utf8proc.h>

#include <algorithm>
#include <cctype>
#include <numeric>
#include <utility>

#include "memprof/error.hpp"

namespace memprof {
namespace {

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      const std::size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

std::string letters_and_digits(std::string_view text) {
  std::string result = lower_case(text.substr(0, 100));
  std::erase_if(result, [](unsigned char c) { return std::isalnum(c) == 0; });
  return result;
}

struct CodePoint {
  utf8proc_int32_t value = 0;
  /// Negative when the bytes are not UTF-8.
  utf8proc_ssize_t length = 0;
};

CodePoint first_code_point(std::string_view text) {
  CodePoint point;
  point.length = utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()),
                                  std::ssize(text), &point.value);
  return point;
}

bool steers_the_terminal(utf8proc_int32_t c) {
  return c < 0x20 || (c >= 0x7F && c < 0xA0) || (c >= 0x2028 && c <= 0x202E) ||
         (c >= 0x2066 && c <= 0x2069);
}

}  // namespace

std::string lower_case(std::string_view text) {
  std::string result(text);
  for (char& c : result) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return result;
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view blank = " \t\r\n";
  const std::size_t first = text.find_first_not_of(blank);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(blank) - first + 1);
}

std::vector<std::string> split_at(std::string_view text, char separator) {
  std::vector<std::string> parts;
  while (true) {
    const std::size_t end = text.find(separator);
    parts.emplace_back(text.substr(0, end));
    if (end == std::string_view::npos) return parts;
    text.remove_prefix(end + 1);
  }
}

std::string joined(std::span<const std::string> parts, std::string_view separator) {
  std::string result;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    if (i > 0) result += separator;
    result += parts[i];
  }
  return result;
}

std::vector<std::string> split_words(std::string_view text, std::string_view what) {
  std::vector<std::string> words;
  bool in_word = false;
  char quote = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (quote == 0 && trimmed(text.substr(i, 1)).empty()) {
      in_word = false;
      continue;
    }
    if (!std::exchange(in_word, true)) words.emplace_back();
    if (c == quote) {
      quote = 0;
    } else if (quote == 0 && (c == '"' || c == '\'')) {
      quote = c;
    } else {
      const bool escapes =
          c == '\\' && i + 1 < text.size() &&
          (quote == 0 || (quote == '"' && (text[i + 1] == '"' || text[i + 1] == '\\')));
      words.back() += escapes ? text[++i] : c;
    }
  }
  if (quote != 0) throw InputError(fmt::format("{} has a {} that is not closed", what, quote));
  return words;
}

double version_order(std::string_view version) {
  constexpr double most_minors = 1000;
  const std::string text(version);
  char* end = nullptr;
  const auto major = static_cast<double>(std::strtol(text.c_str(), &end, 10));
  return most_minors * major +
         (*end == '.' ? static_cast<double>(std::strtol(end + 1, nullptr, 10)) : 0);
}

std::string shell_word(std::string_view text) {
  if (text.find_first_of(" \t\n'\"\\$`;&|<>()*?!#~{[") == std::string::npos)
    return std::string(text);
  return "'" + joined(split_at(text, '\''), R"('\'')") + "'";
}

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const CodePoint point = first_code_point(text);
    if (point.length > 0 && !steers_the_terminal(point.value)) {
      result += text.substr(0, point.length);
    } else if (point.length > 1) {
      result += fmt::format("\\u{:04x}", static_cast<unsigned>(point.value));
    } else {
      result += fmt::format("\\x{:02x}", static_cast<unsigned char>(text[0]));
    }
    text.remove_prefix(std::max<utf8proc_ssize_t>(point.length, 1));
  }
  return result;
}

std::u32string characters_of(std::string_view text) {
  const std::string valid = printable(text);
  std::u32string characters;
  for (std::string_view rest = valid; !rest.empty();) {
    const CodePoint point = first_code_point(rest);
    characters += static_cast<char32_t>(point.value);
    rest.remove_prefix(point.length);
  }
  return characters;
}

int width_of(std::string_view text) { return static_cast<int>(characters_of(text).size()); }

std::string_view first_characters(std::string_view text, int count) {
  std::size_t end = 0;
  for (; end < text.size() && count > 0; --count)
    end += std::max<utf8proc_ssize_t>(first_code_point(text.substr(end)).length, 1);
  return text.substr(0, end);
}

std::string in_quotes(std::string_view text) {
  constexpr std::size_t limit = 300;
  return fmt::format("\"{}{}\"", printable(text.substr(0, limit)),
                     text.size() > limit ? "..." : "");
}

std::vector<std::string> nearest_names(std::string_view given, std::span<const std::string> valid) {
  const std::string wanted = letters_and_digits(given);
  std::vector<std::pair<std::size_t, std::string>> ranked;
  for (const std::string& name : valid) {
    const std::string candidate = letters_and_digits(name);
    std::size_t distance = edit_distance(wanted, candidate);
    const bool contained =
        candidate.find(wanted) != std::string::npos || wanted.find(candidate) != std::string::npos;
    if (contained && wanted.size() > 1) distance = std::min<std::size_t>(distance, 1);
    if (distance <= std::max<std::size_t>(1, wanted.size() / 3))
      ranked.emplace_back(distance, name);
  }

  std::ranges::sort(ranked);
  std::vector<std::string> nearest;
  for (const auto& [distance, name] : ranked) {
    if (distance == ranked.front().first) nearest.push_back(name);
  }
  return nearest;
}

std::string unknown_name(std::string_view what, std::string_view given,
                         std::span<const std::string> valid) {
  const std::vector<std::string> nearest = nearest_names(given, valid);
  if (nearest.empty())
    return fmt::format("unknown {} {}; choose from {}", what, in_quotes(given), joined(valid));
  return fmt::format("unknown {} {}; did you mean {}?", what, in_quotes(given),
                     joined(nearest, " or "));
}

}  // namespace memprof

#include "base/json.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "memprof/error.hpp"

namespace memprof {
namespace {

/// Quotes Python's words for non-finite numbers, and refuses nesting that could overflow the stack.
std::string prepared(std::string_view text) {
  std::string result;
  result.reserve(text.size());
  bool in_string = false;
  int depth = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (in_string) {
      if (c == '\\' && i + 1 < text.size()) result += text[i++];
      in_string = c != '"';
    } else if (c == '"') {
      in_string = true;
    } else if (c == '{' || c == '[') {
      if (++depth > max_json_depth) {
        throw InputError(fmt::format("it is nested more than {} levels deep", max_json_depth));
      }
    } else if (c == '}' || c == ']') {
      --depth;
    } else if (c == 'I' || c == 'N' || c == '-') {
      constexpr std::array<std::string_view, 3> words = {"Infinity", "-Infinity", "NaN"};
      const auto* word = std::ranges::find_if(
          words, [&](std::string_view start) { return text.substr(i).starts_with(start); });
      if (word != words.end()) {
        result += fmt::format("\"{}\"", *word);
        i += word->size() - 1;
        continue;
      }
    }
    result += text[i];
  }
  return result;
}

void append_readable(const OrderedJson& value, std::size_t indent, std::string& out) {
  const bool flat = !value.is_structured() || value.empty() ||
                    (value.is_array() && std::ranges::none_of(value, &OrderedJson::is_structured));
  if (flat) {
    out += compact_json(value);
    return;
  }
  out += value.is_array() ? '[' : '{';
  for (auto item = value.begin(); item != value.end(); ++item) {
    out += item == value.begin() ? "\n" : ",\n";
    out.append(indent + 2, ' ');
    if (value.is_object()) out += compact_json(item.key()) + ": ";
    // In a long list, such as a timeline, each record takes one line.
    const bool record = value.is_array() && value.size() > 4 && indent > 2;
    if (record) {
      out += compact_json(*item);
    } else {
      append_readable(*item, indent + 2, out);
    }
  }
  out += '\n';
  out.append(indent, ' ');
  out += value.is_array() ? ']' : '}';
}

}  // namespace

Json parse_json(std::string_view text) {
  if (trimmed(text).empty()) throw InputError("it is empty");
  try {
    return Json::parse(prepared(text));
  } catch (const Json::exception& error) {
    std::string_view message = error.what();
    message.remove_prefix(message.find("] ") + 2);
    const bool cut = message.find("unexpected end of input") != std::string_view::npos ||
                     message.find("missing closing quote") != std::string_view::npos;
    throw InputError(fmt::format("it is {} ({})", cut ? "cut short" : "not valid JSON",
                                 printable(message.substr(0, 200))));
  }
}

const Json& member(const Json& object, const std::string& key) {
  static const Json null;
  const auto found = object.find(key);
  return found == object.end() ? null : *found;
}

std::string compact_json(const OrderedJson& value) {
  return value.dump(-1, ' ', true, OrderedJson::error_handler_t::replace);
}

std::string readable_json(const OrderedJson& value) {
  std::string text;
  append_readable(value, 0, text);
  return text + '\n';
}

std::string excerpt(const Json& value) {
  const std::string text = value.dump(-1, ' ', true, Json::error_handler_t::replace);
  return text.size() > 60 ? text.substr(0, 60) + "..." : text;
}

}  // namespace memprof

// JSON text in and out.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

namespace memprof {

/// Keeps keys in the order written, but finds them in linear time: for output only.
using OrderedJson = nlohmann::ordered_json;
using Json = nlohmann::json;

inline constexpr int max_json_depth = 64;

/// Python's Infinity and NaN are read as strings, so that they matter only where a number is
/// needed. Throws InputError with the place of the mistake.
Json parse_json(std::string_view text);

/// Null where `object` lacks it, or is no object.
const Json& member(const Json& object, const std::string& key);

/// One line.
std::string compact_json(const OrderedJson& value);

/// Indented, with each list of plain values on one line.
std::string readable_json(const OrderedJson& value);

/// A value for a message, cut short if it is long.
std::string excerpt(const Json& value);

}  // namespace memprof

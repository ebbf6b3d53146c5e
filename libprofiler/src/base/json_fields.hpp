// Maps structs to JSON from one list of their fields, so that reading and writing cannot drift.
//
// A struct takes part by having, in its namespace:
//
//   template <class Fields> void describe(Fields& f, Thing& thing) {
//     f.required("name", thing.name);  // reading fails without it
//     f.always("size", thing.size);    // written even when null; absent keeps the default
//     f.if_set("note", thing.note);    // not written when unset or empty
//   }
#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include "base/json.hpp"
#include "base/names.hpp"
#include "memprof/error.hpp"

namespace memprof {
namespace json_fields {

template <class T, template <class...> class Template>
inline constexpr bool is_a = false;
template <template <class...> class Template, class... Arguments>
inline constexpr bool is_a<Template<Arguments...>, Template> = true;

/// Leaves room to add figures up without overflow.
inline constexpr double largest_integer = 1e18;

}  // namespace json_fields

template <class T>
OrderedJson to_json_value(const T& value);
template <class T>
void read_json_value(const Json& json, const std::string& path, T& value);

struct FieldWriter {
  static constexpr bool reading = false;
  OrderedJson object = OrderedJson::object();

  template <class T>
  void always(const char* key, const T& value) {
    object[key] = to_json_value(value);
  }
  template <class T>
  void required(const char* key, const T& value) {
    always(key, value);
  }
  template <class T>
  void if_set(const char* key, const T& value) {
    if constexpr (json_fields::is_a<T, std::optional>) {
      if (!value) return;
    } else if constexpr (requires { value.empty(); }) {
      if (value.empty()) return;
    }
    always(key, value);
  }
};

struct FieldReader {
  static constexpr bool reading = true;
  const Json& object;
  const std::string& path;

  std::string path_of(const char* key) const { return path.empty() ? key : path + "." + key; }

  template <class T>
  void always(const char* key, T& value) const {
    const auto found = object.find(key);
    if (found != object.end() && !found->is_null()) read_json_value(*found, path_of(key), value);
  }
  template <class T>
  void required(const char* key, T& value) const {
    const auto found = object.find(key);
    if (found == object.end()) throw InputError(path_of(key) + " is missing");
    read_json_value(*found, path_of(key), value);
  }
  template <class T>
  void if_set(const char* key, T& value) const {
    always(key, value);
  }
};

template <class T>
OrderedJson to_json_value(const T& value) {
  using json_fields::is_a;
  if constexpr (std::is_enum_v<T>) {
    return name_of(value);
  } else if constexpr (std::is_arithmetic_v<T> || std::is_same_v<T, std::string>) {
    return value;
  } else if constexpr (is_a<T, std::optional>) {
    return value ? to_json_value(*value) : OrderedJson();
  } else if constexpr (is_a<T, std::vector>) {
    OrderedJson list = OrderedJson::array();
    for (const auto& item : value) list.push_back(to_json_value(item));
    return list;
  } else if constexpr (is_a<T, std::map>) {
    OrderedJson object = OrderedJson::object();
    for (const auto& [key, item] : value) object[key] = to_json_value(item);
    return object;
  } else {
    FieldWriter writer;
    describe(writer, const_cast<T&>(value));
    return std::move(writer.object);
  }
}

/// Throws InputError, naming the value by `path`.
template <class T>
void read_json_value(const Json& json, const std::string& path, T& value) {
  using json_fields::is_a;
  const auto expect = [&](bool holds, const char* kind) {
    if (holds) return;
    throw InputError(fmt::format("{} must be {}, not {}", path.empty() ? "it" : printable(path),
                                 kind, excerpt(json)));
  };
  if constexpr (std::is_enum_v<T>) {
    expect(json.is_string(), "a string");
    value = parse_name<T>(json.get_ref<const std::string&>(), path);
  } else if constexpr (std::is_same_v<T, bool>) {
    expect(json.is_boolean(), "true or false");
    value = json.get<bool>();
  } else if constexpr (std::is_same_v<T, std::int64_t>) {
    expect(json.is_number(), "a whole number");
    const auto number = json.get<double>();
    expect(number == std::floor(number), "a whole number");
    expect(std::abs(number) <= json_fields::largest_integer, "a smaller number");
    value = json.get<T>();
  } else if constexpr (std::is_same_v<T, double>) {
    expect(json.is_number(), "a number");
    value = json.get<T>();
  } else if constexpr (std::is_same_v<T, std::string>) {
    expect(json.is_string(), "a string");
    value = json.get<T>();
  } else if constexpr (is_a<T, std::optional>) {
    read_json_value(json, path, value.emplace());
  } else if constexpr (is_a<T, std::vector>) {
    expect(json.is_array(), "a list");
    value.clear();
    for (const Json& item : json) {
      const std::string item_path = fmt::format("{}[{}]", path, value.size());
      read_json_value(item, item_path, value.emplace_back());
    }
  } else if constexpr (is_a<T, std::map>) {
    expect(json.is_object(), "an object");
    for (const auto& item : json.items()) {
      read_json_value(item.value(), path + "." + item.key(), value[item.key()]);
    }
  } else {
    expect(json.is_object(), "an object");
    FieldReader reader{.object = json, .path = path};
    describe(reader, value);
  }
}

template <class T>
T from_json_value(const Json& json, const std::string& path = "") {
  T value{};
  read_json_value(json, path, value);
  return value;
}

}  // namespace memprof

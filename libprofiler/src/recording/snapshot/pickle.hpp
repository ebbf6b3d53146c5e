// Reads a Python pickle that holds plain data. It has no way to import or call anything.
#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <string_view>
#include <vector>

namespace memprof {

class Pickle {
 public:
  enum class Kind : std::uint8_t { none, integer, real, text, list, dict };

  /// In 8 bytes, since a snapshot has hundreds of millions. `{}` is none.
  struct Value {
    Kind kind : 3;
    /// An integer, a text's offset and length, or a container's number. Equal for the same
    /// container.
    std::int64_t number : 61;
  };

  /// `bytes` must outlive it. Throws InputError.
  explicit Pickle(std::string_view bytes);

  Value root() const { return root_; }

  /// A file can refer to one container many times, so these count their work, and throw InputError
  /// when it is out of proportion to the file.
  /// Empty unless it is a list or a tuple.
  std::span<const Value> items(Value list);
  /// None unless it is a dict with that key.
  Value get(Value dict, std::string_view key);
  /// Empty unless it is a text.
  std::string_view text(Value value) const;

 private:
  class Reader;
  void spend(std::size_t work);

  std::string_view bytes_;
  /// A dict's keys and values alternate.
  std::deque<std::vector<Value>> containers_;
  Value root_{};
  std::size_t work_left_;
};

}  // namespace memprof

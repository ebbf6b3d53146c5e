#include "recording/snapshot/pickle.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "memprof/error.hpp"

namespace memprof {
namespace {

/// A larger file may have one for each 8 bytes, which is more than a snapshot needs.
constexpr std::size_t most_containers = 20'000'000;
constexpr std::int64_t largest_number = (std::int64_t{1} << 60) - 1;
/// A longer text is cut to this.
constexpr std::int64_t text_lengths = 1 << 24;
constexpr std::size_t deepest_stack = 10'000'000;
constexpr std::size_t work_per_byte = 32;

/// The opcodes of protocols 2 to 5 that build plain data.
enum Opcode : std::uint8_t {
  mark = '(',
  stop = '.',
  empty_tuple = ')',
  empty_list = ']',
  empty_dict = '}',
  none = 'N',
  int4 = 'J',
  uint1 = 'K',
  uint2 = 'M',
  float8 = 'G',
  text4 = 'X',
  bytes4 = 'B',
  bytes1 = 'C',
  append = 'a',
  appends = 'e',
  set_item = 's',
  set_items = 'u',
  tuple = 't',
  get1 = 'h',
  get4 = 'j',
  put1 = 'q',
  put4 = 'r',
  protocol = 0x80,
  tuple1 = 0x85,
  tuple2 = 0x86,
  tuple3 = 0x87,
  yes = 0x88,
  no = 0x89,
  long1 = 0x8a,
  text1 = 0x8c,
  text8 = 0x8d,
  memoize = 0x94,
  frame = 0x95,
};

[[noreturn]] void damaged(const char* how) {
  throw InputError(fmt::format("the pickle is damaged: {}", how));
}

}  // namespace

class Pickle::Reader {
 public:
  explicit Reader(Pickle& pickle) : bytes_(pickle.bytes_), containers_(pickle.containers_) {}

  Value read() {
    const std::size_t most = std::max(most_containers, bytes_.size() / 8);
    while (containers_.size() <= most && memo_.size() <= 2 * most &&
           stack_.size() + marks_.size() <= deepest_stack) {
      const auto opcode = static_cast<std::uint8_t>(number(1));
      if (opcode == stop) return top();
      if (!push_scalar(opcode) && !build(opcode) && !remember(opcode)) {
        throw InputError(
            fmt::format("the pickle holds more than plain data (opcode 0x{:02x} at byte {}), as a "
                        "checkpoint or a "
                        "program does; nothing in it was run",
                        opcode, at_ - 1));
      }
    }
    throw InputError("the pickle holds too many values; record with a lower max_entries");
  }

 private:
  std::size_t skip(std::uint64_t count) {
    if (count > bytes_.size() - at_) throw InputError("the pickle is cut short");
    at_ += count;
    return at_ - count;
  }

  std::uint64_t number(std::size_t width) {
    const std::size_t start = skip(width);
    std::uint64_t value = 0;
    for (std::size_t i = width; i-- > 0;)
      value = value << 8U | static_cast<std::uint8_t>(bytes_[start + i]);
    return value;
  }

  /// One that does not fit 64 bits keeps its low ones: only addresses and handles are so large.
  std::int64_t signed_number(std::size_t width) {
    if (width == 0 || width >= 8) return static_cast<std::int64_t>(number(width));
    const std::size_t unused = 64 - 8 * width;
    return static_cast<std::int64_t>(number(width) << unused) >> unused;
  }

  Value& top() {
    if (stack_.empty()) damaged("an opcode finds nothing to work on");
    return stack_.back();
  }

  bool push_scalar(std::uint8_t opcode) {
    const auto integer = [&](auto value) {
      stack_.push_back(Value{
          .kind = Kind::integer,
          .number = std::clamp(static_cast<std::int64_t>(value), -largest_number, largest_number)});
    };
    const auto text = [&](std::uint64_t length) {
      const std::size_t start = skip(length);
      stack_.push_back(Value{
          .kind = Kind::text,
          .number = static_cast<std::int64_t>(start * text_lengths +
                                              std::min<std::uint64_t>(length, text_lengths - 1))});
    };
    switch (opcode) {
      case none:
        stack_.emplace_back();
        break;
      case yes:
      case no:
        integer(opcode == yes);
        break;
      case uint1:
        integer(number(1));
        break;
      case uint2:
        integer(number(2));
        break;
      case int4:
        integer(signed_number(4));
        break;
      case long1:
        integer(signed_number(number(1)));
        break;
      case float8:
        skip(8);
        stack_.push_back(Value{.kind = Kind::real});
        break;
      case text1:
      case bytes1:
        text(number(1));
        break;
      case text4:
      case bytes4:
        text(number(4));
        break;
      case text8:
        text(number(8));
        break;
      default:
        return false;
    }
    return true;
  }

  std::vector<Value> pop(std::size_t count) {
    if (count > stack_.size()) damaged("an opcode finds too little to work on");
    std::vector<Value> values(stack_.end() - static_cast<std::ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return values;
  }

  std::vector<Value> pop_to_mark() {
    if (marks_.empty()) damaged("a mark is missing");
    const std::size_t start = marks_.back();
    marks_.pop_back();
    return pop(stack_.size() - start);
  }

  bool build(std::uint8_t opcode) {
    const auto create = [&](Kind kind, std::vector<Value> values) {
      stack_.push_back(Value{.kind = kind, .number = std::ssize(containers_)});
      containers_.push_back(std::move(values));
    };
    const auto extend = [&](Kind kind, const std::vector<Value>& values) {
      if (top().kind != kind || (kind == Kind::dict && values.size() % 2 != 0))
        damaged("items have no container");
      std::vector<Value>& container = containers_[top().number];
      container.insert(container.end(), values.begin(), values.end());
    };
    switch (opcode) {
      case mark:
        marks_.push_back(stack_.size());
        break;
      case empty_dict:
        create(Kind::dict, {});
        break;
      case empty_list:
      case empty_tuple:
        create(Kind::list, {});
        break;
      case tuple:
        create(Kind::list, pop_to_mark());
        break;
      case tuple1:
      case tuple2:
      case tuple3:
        create(Kind::list, pop(opcode - tuple1 + 1));
        break;
      case append:
        extend(Kind::list, pop(1));
        break;
      case appends:
        extend(Kind::list, pop_to_mark());
        break;
      case set_item:
        extend(Kind::dict, pop(2));
        break;
      case set_items:
        extend(Kind::dict, pop_to_mark());
        break;
      default:
        return false;
    }
    return true;
  }

  bool remember(std::uint8_t opcode) {
    // Writers number what they remember from 0, in order.
    const auto put = [&](std::uint64_t index) {
      if (index > memo_.size() + 1) damaged("its memo has a gap");
      memo_.resize(std::max<std::size_t>(memo_.size(), index + 1));
      memo_[index] = top();
    };
    const auto get = [&](std::uint64_t index) {
      if (index >= memo_.size()) damaged("it refers to a value that it lacks");
      stack_.push_back(memo_[index]);
    };
    switch (opcode) {
      case protocol:
        skip(1);
        break;
      case frame:
        skip(8);
        break;
      case memoize:
        put(memo_.size());
        break;
      case put1:
        put(number(1));
        break;
      case put4:
        put(number(4));
        break;
      case get1:
        get(number(1));
        break;
      case get4:
        get(number(4));
        break;
      default:
        return false;
    }
    return true;
  }

  std::string_view bytes_;
  std::deque<std::vector<Value>>& containers_;
  std::size_t at_ = 0;
  std::vector<Value> stack_;
  std::vector<std::size_t> marks_;
  std::deque<Value> memo_;
};

Pickle::Pickle(std::string_view bytes)
    : bytes_(bytes), work_left_(work_per_byte * (bytes.size() + 4096)) {
  root_ = Reader(*this).read();
}

void Pickle::spend(std::size_t work) {
  if (work > work_left_)
    throw InputError("the pickle refers to its own parts far more often than a snapshot does");
  work_left_ -= work;
}

std::span<const Pickle::Value> Pickle::items(Value list) {
  if (list.kind != Kind::list) return {};
  spend(containers_[list.number].size());
  return containers_[list.number];
}

Pickle::Value Pickle::get(Value dict, std::string_view key) {
  if (dict.kind != Kind::dict) return {};
  const std::vector<Value>& entries = containers_[dict.number];
  spend(1 + entries.size() / 8);
  for (std::size_t i = entries.size(); i > 0; i -= 2) {
    if (text(entries[i - 2]) == key) return entries[i - 1];
  }
  return {};
}

std::string_view Pickle::text(Value value) const {
  return value.kind == Kind::text
             ? bytes_.substr(value.number / text_lengths, value.number % text_lengths)
             : std::string_view();
}

}  // namespace memprof

#include "models/formats/gguf/gguf.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <regex>

#include "memprof/error.hpp"

namespace memprof {
namespace {

struct TensorType {
  std::uint32_t id;
  std::string_view name;
  std::int64_t block_elements;
  std::int64_t block_bytes;
};

constexpr auto tensor_types = std::to_array<TensorType>({
    {0, "f32", 1, 4},         {1, "f16", 1, 2},         {2, "q4_0", 32, 18},
    {3, "q4_1", 32, 20},      {6, "q5_0", 32, 22},      {7, "q5_1", 32, 24},
    {8, "q8_0", 32, 34},      {10, "q2_k", 256, 84},    {11, "q3_k", 256, 110},
    {12, "q4_k", 256, 144},   {13, "q5_k", 256, 176},   {14, "q6_k", 256, 210},
    {15, "q8_k", 256, 292},   {16, "iq2_xxs", 256, 66}, {17, "iq2_xs", 256, 74},
    {18, "iq3_xxs", 256, 98}, {19, "iq1_s", 256, 50},   {20, "iq4_nl", 32, 18},
    {21, "iq3_s", 256, 110},  {22, "iq2_s", 256, 82},   {23, "iq4_xs", 256, 136},
    {24, "i8", 1, 1},         {25, "i16", 1, 2},        {26, "i32", 1, 4},
    {27, "i64", 1, 8},        {28, "f64", 1, 8},        {29, "iq1_m", 256, 56},
    {30, "bf16", 1, 2},       {34, "tq1_0", 256, 54},   {35, "tq2_0", 256, 66},
    {39, "mxfp4", 32, 17},    {40, "nvfp4", 64, 36},    {41, "q1_0", 128, 18},
    {42, "q2_0", 64, 18},     {43, "f8_e4m3", 1, 1},
});

// The types of metadata values, by number. Strings and arrays have no fixed size.
constexpr std::array<std::int64_t, 13> value_bytes = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};
constexpr std::uint64_t string_type = 8;
constexpr std::uint64_t array_type = 9;
constexpr bool is_float(std::uint64_t type) { return type == 6 || type == 12; }
constexpr bool is_signed(std::uint64_t type) { return type == 11 || (type < 6 && type % 2 == 1); }

constexpr std::int64_t longest_kept = 4096;
constexpr std::int64_t largest_header = std::int64_t{1} << 30;
constexpr std::int64_t most_entries = 1 << 20;
constexpr std::int64_t largest_setting = 1 << 28;
constexpr std::int64_t largest_number = std::int64_t{1} << 48;

class Reader {
 public:
  Reader(std::istream& file, std::int64_t size) : file_(file), size_(size) {}

  std::int64_t position() const { return position_; }

  std::uint64_t integer(std::int64_t bytes) {
    std::uint64_t value = 0;
    advance(bytes);
    if (!file_.read(reinterpret_cast<char*>(&value), bytes)) cut();
    return value;
  }

  std::int64_t count(std::int64_t most) {
    const std::uint64_t value = integer(8);
    if (value > static_cast<std::uint64_t>(most)) throw InputError("its header is damaged");
    return static_cast<std::int64_t>(value);
  }

  /// Empty for a long one.
  std::string string() {
    const std::int64_t length = count(largest_header);
    if (length > longest_kept) {
      skip(length);
      return {};
    }
    advance(length);
    std::string text(length, '\0');
    if (!file_.read(text.data(), length)) cut();
    return text;
  }

  void skip(std::int64_t bytes) {
    advance(bytes);
    if (bytes > 0 && file_.ignore(bytes).gcount() != bytes) cut();
  }

 private:
  [[noreturn]] static void cut() { throw InputError("its header is cut short"); }
  void advance(std::int64_t bytes) {
    position_ += bytes;
    if (position_ > std::min(size_, largest_header)) cut();
  }

  std::istream& file_;
  std::int64_t size_;
  std::int64_t position_ = 0;
};

void read_metadata(Reader& in, Gguf& gguf) {
  const std::string key = in.string();
  std::uint64_t type = in.integer(4);
  if (type == string_type) {
    gguf.strings[key] = in.string();
    return;
  }
  std::int64_t count = 1;
  if (type == array_type) {
    type = in.integer(4);
    count = in.count(largest_header);
  }
  if (type >= value_bytes.size() || type == array_type) {
    throw InputError("its header has a value of unknown type " + std::to_string(type));
  }
  const std::int64_t bytes = value_bytes[type];
  if (type == string_type) {
    while (count-- > 0) in.skip(in.count(largest_header));
  } else if (is_float(type) || count > longest_kept) {
    in.skip(count * bytes);
  } else {
    std::vector<std::int64_t> values;
    bool usable = count > 0;
    while (count-- > 0) {
      const std::uint64_t value = in.integer(bytes);
      const bool negative = is_signed(type) && (value >> (8 * bytes - 1)) != 0;
      usable = usable && !negative && value <= largest_number;
      values.push_back(static_cast<std::int64_t>(value));
    }
    if (usable) gguf.integers[key] = std::move(values);
  }
}

struct Entry {
  std::string name;
  std::int64_t offset = 0;
  GgufTensor tensor;
};

Entry read_entry(Reader& in) {
  Entry entry{.name = in.string()};
  GgufTensor& tensor = entry.tensor;
  const std::uint64_t dimensions = in.integer(4);
  if (dimensions > 8) throw InputError("its header is damaged");
  for (std::uint64_t i = 0; i < dimensions; ++i) {
    const std::int64_t size = in.count(largest_number / std::max<std::int64_t>(tensor.elements, 1));
    tensor.elements *= size;
    if (i == 0) tensor.columns = size;
    if (i == 1) tensor.rows = size;
  }
  const auto* type = std::ranges::find(tensor_types, in.integer(4), &TensorType::id);
  entry.offset = in.count(largest_number);
  if (type != tensor_types.end()) {
    tensor.type = type->name;
    tensor.bytes = tensor.elements / type->block_elements * type->block_bytes;
  }
  return entry;
}

}  // namespace

Gguf read_gguf(std::istream& file, std::int64_t file_bytes) {
  Reader in(file, file_bytes);
  constexpr std::uint64_t magic = 0x46554747;
  if (file_bytes < 4 || in.integer(4) != magic) throw InputError("it is not a GGUF file");
  if (const std::uint64_t version = in.integer(4); version != 2 && version != 3) {
    throw InputError("it is GGUF version " + std::to_string(version) +
                     ", and memprof reads little-endian versions 2 and 3");
  }
  Gguf gguf{.tensor_count = in.count(most_entries)};
  for (std::int64_t left = in.count(most_entries); left > 0; --left) read_metadata(in, gguf);

  std::vector<Entry> tensors;
  while (std::ssize(tensors) < gguf.tensor_count) tensors.push_back(read_entry(in));
  std::ranges::sort(tensors, {}, &Entry::offset);
  const auto given = gguf.integers.find("general.alignment");
  const std::int64_t alignment =
      given == gguf.integers.end() ? 32 : std::max<std::int64_t>(given->second[0], 1);
  const std::int64_t data_bytes =
      file_bytes - (in.position() + alignment - 1) / alignment * alignment;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const std::int64_t end = i + 1 < tensors.size() ? tensors[i + 1].offset : data_bytes;
    const std::int64_t room = std::min(end, data_bytes) - tensors[i].offset;
    GgufTensor& tensor = tensors[i].tensor;
    if (room < 0 || tensor.bytes > room) {
      throw InputError("its tensors do not fit in it: it is cut short or damaged");
    }
    if (tensor.type.empty()) tensor.bytes = room;
    gguf.tensor_bytes += tensor.bytes;
    gguf.tensors[tensors[i].name] = tensor;
  }
  return gguf;
}

Gguf read_gguf_file(const std::string& path) {
  std::error_code error;
  const auto size = static_cast<std::int64_t>(std::filesystem::file_size(path, error));
  if (error) throw InputError(error.message());
  std::ifstream file(path, std::ios::binary);
  if (!file) throw InputError("it cannot be opened");
  return read_gguf(file, size);
}

Gguf read_gguf_parts(const std::string& name, const std::function<Gguf(const std::string&)>& read) {
  // The first part has the metadata, and each has some of the tensors.
  std::smatch ending;
  const bool named = std::regex_search(name, ending, std::regex(R"(\d{5}(-of-\d{5}\.\w{4})$)"));
  const auto read_part = [&](std::int64_t number) {
    const std::string part =
        named ? fmt::format("{}{:05}{}", ending.prefix().str(), number, ending.str(1)) : name;
    try {
      return read(part);
    } catch (const InputError& error) {
      if (part == name) throw;
      throw InputError(fmt::format("its part {}: {}", number, error.what()));
    }
  };
  Gguf gguf = read_part(1);
  const auto split = gguf.integers.find("split.count");
  const std::int64_t count = split == gguf.integers.end() ? 1 : split->second[0];
  if (count > 1 && (!named || count > 99999)) {
    throw InputError(fmt::format(
        "it is one of {0} parts, and is not named as NAME-00001-of-{0:05}.gguf", count));
  }
  for (std::int64_t number = 2; number <= count; ++number) {
    Gguf part = read_part(number);
    gguf.tensor_count += part.tensor_count;
    gguf.tensor_bytes += part.tensor_bytes;
    gguf.tensors.merge(part.tensors);
  }
  return gguf;
}

std::string Gguf::architecture() const {
  const auto found = strings.find("general.architecture");
  return found == strings.end() ? "" : found->second;
}

std::optional<std::int64_t> Gguf::setting(const std::string& name, std::int64_t layer) const {
  const auto found = integers.find(architecture() + '.' + name);
  if (found == integers.end()) return {};
  const std::vector<std::int64_t>& values = found->second;
  const std::int64_t index = values.size() == 1 ? 0 : layer;
  if (index >= std::ssize(values) || values[index] > largest_setting) return {};
  return values[index];
}

const GgufTensor* Gguf::weight(const std::string& name, std::optional<std::int64_t> layer) const {
  const auto found = tensors.find((layer ? fmt::format("blk.{}.", *layer) : "") + name + ".weight");
  return found == tensors.end() ? nullptr : &found->second;
}

std::optional<double> bytes_per_element(std::string_view type) {
  const auto* found = std::ranges::find(tensor_types, type, &TensorType::name);
  if (found == tensor_types.end()) return {};
  return static_cast<double>(found->block_bytes) / static_cast<double>(found->block_elements);
}

}  // namespace memprof

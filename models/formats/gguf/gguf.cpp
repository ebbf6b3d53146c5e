#include "models/formats/gguf/gguf.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>

#include "base/regex.hpp"
#include "base/units.hpp"
#include "memprof/error.hpp"

namespace memprof {
namespace {

struct TensorType {
  std::uint32_t id;
  std::int64_t block_elements;
  std::int64_t block_bytes;
};

/// By the numbers of ggml_type.
constexpr auto tensor_types = std::to_array<TensorType>({
    {0, 1, 4},      {1, 1, 2},     {2, 32, 18},    {3, 32, 20},    {6, 32, 22},    {7, 32, 24},
    {8, 32, 34},    {10, 256, 84}, {11, 256, 110}, {12, 256, 144}, {13, 256, 176}, {14, 256, 210},
    {15, 256, 292}, {16, 256, 66}, {17, 256, 74},  {18, 256, 98},  {19, 256, 50},  {20, 32, 18},
    {21, 256, 110}, {22, 256, 82}, {23, 256, 136}, {24, 1, 1},     {25, 1, 2},     {26, 1, 4},
    {27, 1, 8},     {28, 1, 8},    {29, 256, 56},  {30, 1, 2},     {34, 256, 54},  {35, 256, 66},
    {39, 32, 17},   {40, 64, 36},  {41, 128, 18},  {42, 64, 18},   {43, 1, 1},
});

// The types of metadata values, by number. Strings and arrays have no fixed size.
constexpr std::array<std::int64_t, 13> value_bytes = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};
constexpr std::uint64_t string_type = 8;
constexpr std::uint64_t array_type = 9;
constexpr bool is_float(std::uint64_t type) { return type == 6 || type == 12; }
constexpr bool is_signed(std::uint64_t type) { return type == 11 || (type < 6 && type % 2 == 1); }

constexpr std::int64_t longest_kept = 4096;
constexpr std::int64_t largest_header = 256 << 20;
/// Of all but the tokenizer. The largest models have under 1 MiB, and under 10,000 tensors.
constexpr std::size_t most_kept_bytes = 16 << 20;
constexpr std::int64_t most_entries = 1 << 16;
constexpr std::int64_t usual_alignment = 32;
constexpr std::int64_t largest_setting = 1 << 28;
constexpr std::int64_t largest_number = std::int64_t{1} << 48;

class Reader {
 public:
  Reader(std::istream& file, std::int64_t size) : file_(file), size_(size) {}

  std::int64_t position() const { return position_; }

  std::uint64_t integer(std::int64_t bytes) {
    std::uint64_t value = 0;
    read(reinterpret_cast<char*>(&value), bytes);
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
    std::string text(length, '\0');
    read(text.data(), length);
    return text;
  }

  void skip(std::int64_t bytes) {
    std::array<char, longest_kept> piece;
    for (; bytes > 0; bytes -= longest_kept) read(piece.data(), std::min(bytes, longest_kept));
  }

  /// What was read since the last call, unless `is_keeping` was cleared.
  std::string take() {
    is_keeping = true;
    return std::exchange(kept_, {});
  }
  bool is_keeping = true;

 private:
  [[noreturn]] static void cut() { throw InputError("its header is cut short"); }
  void read(char* into, std::int64_t bytes) {
    position_ += bytes;
    kept_bytes_ += is_keeping ? bytes : 0;
    if (position_ > largest_header || kept_bytes_ > most_kept_bytes)
      throw InputError("its header is far larger than any model's, so it is damaged");
    if (position_ > size_ || !file_.read(into, bytes)) cut();
    if (is_keeping) kept_.append(into, bytes);
  }

  std::istream& file_;
  std::int64_t size_;
  std::int64_t position_ = 0;
  std::string kept_;
  std::size_t kept_bytes_ = 0;
};

/// Returns the length of a list, or else 0.
std::int64_t read_value(Reader& in, const std::string& key, Gguf& gguf) {
  std::uint64_t type = in.integer(4);
  const bool is_list = type == array_type;
  if (type == string_type) {
    gguf.strings[key] = in.string();
    return 0;
  }
  std::int64_t count = 1;
  if (is_list) {
    type = in.integer(4);
    count = in.count(largest_header);
  }
  if (type >= value_bytes.size() || type == array_type) {
    throw InputError("its header has a value of unknown type " + std::to_string(type));
  }
  const std::int64_t length = is_list ? count : 0;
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
    if (usable && in.is_keeping) gguf.integers[key] = std::move(values);
  }
  return length;
}

void read_metadata(Reader& in, Gguf& gguf) {
  const std::int64_t start = in.position();
  const std::string key = in.string();
  // BERT's count of token types gives a tensor its shape.
  const bool is_kept = !key.starts_with("tokenizer.") || key.ends_with("type_count");
  in.is_keeping = is_kept;
  const std::int64_t length = read_value(in, key, gguf);
  const std::string entry = in.take();
  if (is_kept) gguf.entries[key] = entry;
  auto& [from, to] = gguf.vocabulary_span;
  if (key == "tokenizer.ggml.tokens") {
    gguf.tokens = length;
    from = to = start;
  }
  if (!is_kept && length > 0 && start == to) to = in.position();
}

std::string little_endian(std::uint64_t value, std::size_t bytes = 8) {
  return {reinterpret_cast<const char*>(&value), bytes};
}

std::string gguf_string(const std::string& text) { return little_endian(text.size()) + text; }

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
    if (i == 1) tensor.rows = size;
  }
  const auto* type = std::ranges::find(tensor_types, in.integer(4), &TensorType::id);
  tensor.entry = in.take();
  entry.offset = in.count(largest_number);
  in.take();
  if (type != tensor_types.end())
    tensor.bytes = tensor.elements / type->block_elements * type->block_bytes;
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
  std::int64_t left = in.count(most_entries);
  for (in.take(); left > 0; --left) read_metadata(in, gguf);

  std::vector<Entry> tensors;
  while (std::ssize(tensors) < gguf.tensor_count) tensors.push_back(read_entry(in));
  std::ranges::sort(tensors, {}, &Entry::offset);
  const auto given = gguf.integers.find("general.alignment");
  const std::int64_t alignment =
      given == gguf.integers.end() ? usual_alignment : std::max<std::int64_t>(given->second[0], 1);
  const std::int64_t data_bytes =
      file_bytes - (in.position() + alignment - 1) / alignment * alignment;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const std::int64_t end = i + 1 < tensors.size() ? tensors[i + 1].offset : data_bytes;
    const std::int64_t room = std::min(end, data_bytes) - tensors[i].offset;
    GgufTensor& tensor = tensors[i].tensor;
    if (room < 0 || tensor.bytes > room) {
      throw InputError("its tensors do not fit in it: it is cut short or damaged");
    }
    // Its type is newer than memprof, or a fork's.
    if (tensor.bytes == 0) tensor.bytes = room;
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
    if (gguf.tensor_count > most_entries || gguf.tensor_bytes > largest_number)
      throw InputError("its parts hold more than any model does, so they are damaged");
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

std::pair<std::string, std::int64_t> outline_of(const Gguf& gguf) {
  constexpr std::uint64_t uint32_type = 4;
  std::map<std::string, std::string> entries = gguf.entries;
  std::erase_if(entries, [](const auto& entry) {
    return entry.first.starts_with("split.") || entry.first == "general.alignment";
  });
  const auto set = [&](const std::string& key, std::uint64_t type, const std::string& value) {
    entries[key] = gguf_string(key) + little_endian(type, 4) + value;
  };
  const auto embeddings = gguf.tensors.find("token_embd.weight");
  const std::int64_t tokens =
      embeddings != gguf.tensors.end() ? embeddings->second.rows : gguf.tokens;
  set("tokenizer.ggml.model", string_type, gguf_string("none"));
  if (tokens > 0) set(gguf.architecture() + ".vocab_size", uint32_type, little_endian(tokens, 4));

  std::string header = "GGUF" + little_endian(3, 4) + little_endian(gguf.tensors.size()) +
                       little_endian(entries.size());
  for (const auto& [key, entry] : entries) header += entry;
  std::int64_t offset = 0;
  for (const auto& [name, tensor] : gguf.tensors) {
    header += tensor.entry + little_endian(offset);
    offset += round_up(tensor.bytes, usual_alignment);
  }
  return {header, round_up(std::ssize(header), usual_alignment) + offset};
}

}  // namespace memprof

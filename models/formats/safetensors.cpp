#include "models/formats/safetensors.hpp"

#include <cstring>

#include "base/files.hpp"
#include "base/json_fields.hpp"

namespace memprof {
namespace {

constexpr std::int64_t length_bytes = 8;

/// 0 for a dtype that we do not know, whose size then goes unchecked.
int element_bytes(const std::string& dtype) {
  if (dtype == "BOOL" || dtype == "U8" || dtype == "I8" || dtype.starts_with("F8_")) return 1;
  if (dtype.ends_with("16")) return 2;
  if (dtype.ends_with("32")) return 4;
  return dtype.ends_with("64") ? 8 : 0;
}

StoredTensor read_entry(const std::string& name, const Json& entry, std::int64_t data_offset) {
  const std::string label = "tensor " + in_quotes(name);
  if (!entry.is_object()) throw InputError(label + " must be an object");
  StoredTensor tensor;
  std::vector<std::int64_t> range;
  const FieldReader fields{.object = entry, .path = label};
  fields.required("dtype", tensor.dtype);
  fields.required("shape", tensor.shape);
  fields.required("data_offsets", range);
  if (range.size() != 2 || range[0] < 0 || range[1] < range[0]) {
    throw InputError(label + " has the data_offsets " + format_shape(range));
  }
  tensor.offset = data_offset + range[0];
  tensor.bytes = range[1] - range[0];

  std::int64_t expected = element_bytes(tensor.dtype);
  bool sound = true;
  for (const std::int64_t extent : tensor.shape) {
    sound = sound && extent >= 0 && !__builtin_mul_overflow(expected, extent, &expected);
  }
  if (!sound || (element_bytes(tensor.dtype) > 0 && expected != tensor.bytes)) {
    throw InputError(fmt::format("{} has {} bytes, which is not the size of {} {}", label,
                                 tensor.bytes, printable(tensor.dtype),
                                 format_shape(tensor.shape)));
  }
  return tensor;
}

void check_layout(const StoredTensors& tensors, std::int64_t file_bytes) {
  std::multimap<std::int64_t, const StoredTensors::value_type*> by_offset;
  for (const auto& entry : tensors) {
    if (entry.second.bytes > 0) by_offset.emplace(entry.second.offset, &entry);
  }
  std::int64_t end = 0;
  std::string previous;
  for (const auto& [offset, entry] : by_offset) {
    if (offset < end) {
      throw InputError(
          fmt::format("tensors {} and {} overlap", in_quotes(previous), in_quotes(entry->first)));
    }
    end = offset + entry->second.bytes;
    previous = entry->first;
  }
  if (end > file_bytes) {
    throw InputError(
        fmt::format("it is truncated: it has {} bytes, and its tensors need {}; "
                    "download it again",
                    file_bytes, end));
  }
}

}  // namespace

std::string format_shape(const std::vector<std::int64_t>& shape) { return excerpt(Json(shape)); }

std::int64_t header_length(std::string_view start, std::int64_t file_bytes) {
  if (std::ssize(start) < length_bytes) {
    throw InputError(fmt::format("it is truncated: it has only {} bytes", file_bytes));
  }
  if (start.starts_with("version ")) {
    throw InputError("it is a Git LFS pointer, not the weights; run `git lfs pull`");
  }
  std::uint64_t length = 0;
  std::memcpy(&length, start.data(), length_bytes);
  if (length > largest_header_bytes) {
    throw InputError(
        fmt::format("it is not a safetensors file: its header would take {} bytes, "
                    "and the limit is {}",
                    length, largest_header_bytes));
  }
  if (static_cast<std::int64_t>(length) > file_bytes - length_bytes) {
    throw InputError("it is truncated inside its header; download it again");
  }
  return static_cast<std::int64_t>(length);
}

StoredTensors parse_header(std::string_view header, std::int64_t file_bytes) {
  Json json;
  try {
    json = parse_json(header);
  } catch (const InputError& error) {
    throw InputError(fmt::format("its header is broken: {}", error.what()));
  }
  if (!json.is_object()) throw InputError("its header must be a JSON object");
  StoredTensors tensors;
  for (const auto& item : json.items()) {
    if (item.key() == "__metadata__") continue;
    tensors[item.key()] = read_entry(item.key(), item.value(), length_bytes + std::ssize(header));
  }
  check_layout(tensors, file_bytes);
  return tensors;
}

void read_bytes(const std::filesystem::path& path, std::int64_t offset, std::int64_t count,
                void* out) {
  const Descriptor file = open_for_reading(path);
  for (std::int64_t done = 0; done < count;) {
    const ssize_t got =
        pread(file.get(), static_cast<char*>(out) + done, count - done, offset + done);
    if (got <= 0) {
      throw InputError(fmt::format("cannot read {}: {}", in_quotes(path.string()),
                                   got == 0 ? "it is truncated" : std::strerror(errno)));
    }
    done += got;
  }
}

StoredTensors read_safetensors(const std::filesystem::path& path) {
  try {
    std::error_code error;
    const auto file_bytes = static_cast<std::int64_t>(std::filesystem::file_size(path, error));
    if (error) throw InputError(error.message());
    std::string bytes(std::min(file_bytes, length_bytes), '\0');
    read_bytes(path, 0, std::ssize(bytes), bytes.data());
    bytes.resize(header_length(bytes, file_bytes));
    read_bytes(path, length_bytes, std::ssize(bytes), bytes.data());
    return parse_header(bytes, file_bytes);
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: {}", in_quotes(path.string()), error.what()));
  }
}

}  // namespace memprof

#include "models/architecture/storage.hpp"

#include <functional>
#include <numeric>

namespace memprof {
namespace {

constexpr std::int64_t word_bits = 32;
/// bitsandbytes quantises this many scales together, to as many levels.
constexpr std::int64_t nested_block = 256;

/// How many blocks of `size` cover `count`. A size of 0 covers anything.
std::int64_t blocks(std::int64_t count, std::int64_t size) {
  return size == 0 ? 1 : (count + size - 1) / size;
}

StoredArray array(std::vector<std::int64_t> shape, std::int64_t element_bytes) {
  return {.shape = std::move(shape), .element_bytes = element_bytes};
}

std::vector<StoredArray> bnb_4bit_arrays(const Storage& s, std::int64_t weights) {
  const std::int64_t scales = blocks(weights, s.block_columns);
  // The packed weights, each block's largest magnitude, and the value of each of the 16 levels.
  std::vector all = {array({blocks(weights, 2), 1}, 1), array({scales}, s.nested ? 1 : 4),
                     array({16}, 4)};
  if (s.nested) {
    all.insert(all.end(),
               {array({blocks(scales, nested_block)}, 4), array({nested_block}, 4), array({1}, 4)});
  }
  return all;
}

std::vector<StoredArray> compressed_arrays(const Storage& s, std::int64_t rows,
                                           std::int64_t columns, std::int64_t float_bytes) {
  const bool packed = s.layout == Layout::compressed_packed;
  const std::vector scales = {blocks(rows, s.block_rows),
                              blocks(std::max(columns, s.scaled_columns), s.block_columns)};
  std::vector all = {
      packed ? array({rows, blocks(columns * s.bits, word_bits)}, 4) : array({rows, columns}, 1),
      array(scales, float_bytes)};
  // The shape before packing.
  if (packed) all.push_back(array({2}, 8));
  if (s.zero_points) {
    all.push_back(packed && s.block_rows == 1
                      ? array({blocks(rows * s.bits, word_bits), scales[1]}, 4)
                      : array(scales, 1));
  }
  if (s.group_index) all.push_back(array({columns}, 4));
  if (s.input_scale) all.push_back(array({1}, float_bytes));
  if (s.input_zero_point) all.push_back(array({1}, 1));
  return all;
}

}  // namespace

std::int64_t StoredArray::bytes() const {
  return std::accumulate(shape.begin(), shape.end(), element_bytes, std::multiplies{});
}

std::vector<StoredArray> stored_arrays(const Storage& s, std::int64_t rows, std::int64_t columns,
                                       std::int64_t float_bytes) {
  const std::int64_t groups = blocks(std::max(columns, s.scaled_columns), s.block_columns);
  const std::int64_t row_words = blocks(rows * s.bits, word_bits);
  std::vector<StoredArray> all;
  switch (s.layout) {
    case Layout::fp8:
      all = {array({rows, columns}, 1), array({blocks(rows, s.block_rows), groups}, 4)};
      break;
    case Layout::gptq:
      // qweight, scales, qzeros and g_idx.
      return {array({blocks(columns * s.bits, word_bits), rows}, 4), array({groups, rows}, 2),
              array({groups, row_words}, 4), array({columns}, 4)};
    case Layout::awq:
      return {array({columns, row_words}, 4), array({groups, rows}, 2),
              array({groups, row_words}, 4)};
    case Layout::bnb_8bit:
      return {array({rows, columns}, 1), array({rows}, 4)};
    case Layout::bnb_4bit:
      return bnb_4bit_arrays(s, rows * columns);
    case Layout::mxfp4:
      return {array({rows, groups, s.block_columns / 2}, 1), array({rows, groups}, 1)};
    case Layout::mxfp8:
      return {array({rows, columns}, 1), array({rows, groups}, 1)};
    case Layout::nvfp4:
      all = {array({rows, columns / 2}, 1), array({rows, groups}, 1), array({1}, 4)};
      break;
    case Layout::compressed_bytes:
    case Layout::compressed_packed:
      return compressed_arrays(s, rows, columns, float_bytes);
  }
  if (s.input_scale) all.push_back(array({1}, 4));
  return all;
}

bool can_store(const Storage& s, std::int64_t rows, std::int64_t columns) {
  const bool whole_groups = s.block_columns == 0 || columns % s.block_columns == 0;
  switch (s.layout) {
    case Layout::gptq:
      return rows * s.bits % word_bits == 0 && columns * s.bits % word_bits == 0;
    case Layout::awq:
      return rows * s.bits % word_bits == 0 && whole_groups;
    case Layout::mxfp4:
    case Layout::mxfp8:
    case Layout::nvfp4:
      return whole_groups;
    default:
      return true;
  }
}

}  // namespace memprof

// How a quantised checkpoint stores one matrix, as each format's own library writes it.
#pragma once

#include <cstdint>
#include <vector>

namespace memprof {

enum class Layout : std::uint8_t {
  fp8,
  gptq,
  awq,
  bnb_8bit,
  bnb_4bit,
  mxfp4,
  mxfp8,
  compressed_bytes,   ///< compressed-tensors, with a byte for each weight.
  compressed_packed,  ///< compressed-tensors, with integers packed into 32-bit words.
  nvfp4,
};

struct Storage {
  Layout layout = Layout::fp8;
  std::int64_t bits = 8;
  /// The weights that share a scale. 0 is all the rows, or all the columns.
  std::int64_t block_rows = 0;
  std::int64_t block_columns = 0;
  /// These three say what compressed-tensors adds. GPTQ and AWQ always have theirs; for GPTQ,
  /// `zero_points` says that they differ, and `group_index` that it reorders the inputs.
  bool zero_points = false;
  bool group_index = false;
  bool input_zero_point = false;
  /// Whether a scale for the inputs is stored.
  bool input_scale = false;
  /// Whether the scales are quantised in turn, as bitsandbytes can.
  bool nested = false;
  /// Where inputs are reordered, a rank's share of them needs the scales of all these columns.
  std::int64_t scaled_columns = 0;
  /// For compressed_bytes: whether they are integers, and not FP8.
  bool integers = false;

  bool operator==(const Storage&) const = default;
};

struct StoredArray {
  std::vector<std::int64_t> shape;
  std::int64_t element_bytes = 1;

  std::int64_t bytes() const;
};

/// The tensors of one module of [rows, columns] weights: first the weights, then their scales.
/// `float_bytes` is the size of the checkpoint's own dtype.
std::vector<StoredArray> stored_arrays(const Storage& storage, std::int64_t rows,
                                       std::int64_t columns, std::int64_t float_bytes);

/// Whether the format can hold a module of this shape.
bool can_store(const Storage& storage, std::int64_t rows, std::int64_t columns);

}  // namespace memprof

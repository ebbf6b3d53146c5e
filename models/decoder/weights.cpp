#include "models/decoder/weights.hpp"

#include <ATen/ops/addmm.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/mm.h>
#include <ATen/ops/rms_norm.h>

#include <algorithm>
#include <cmath>

#include "kernels/small_steps.hpp"
#include "memprof/scope.hpp"
#include "models/decoder/shortcuts.hpp"
#include "models/footprint/footprint.hpp"

namespace memprof::decoder {
namespace {

constexpr std::int64_t chunk_elements = 1 << 20;

/// Draws the start of a tensor and copies that over the rest, which is far faster than drawing it
/// all. The period is a prime, so that neighbouring rows differ.
template <class Draw>
void fill_periodic(const at::Tensor& tensor, Draw draw) {
  const at::Tensor flat = tensor.view(-1);
  std::int64_t filled = std::min<std::int64_t>(65521, flat.numel());
  draw(flat.narrow(0, 0, filled));
  while (filled < flat.numel()) {
    const std::int64_t count = std::min(filled, flat.numel() - filled);
    flat.narrow(0, filled, count).copy_(flat.narrow(0, 0, count));
    filled += count;
  }
}

/// Small enough that activations stay finite in FP16.
void fill_synthetic(const Linear& linear, std::int64_t columns) {
  const double bound = 1 / std::sqrt(static_cast<double>(columns));
  if (const auto& quantized = linear.quantized) {
    fill_periodic(quantized->values, [](const at::Tensor& start) { start.random_(0, 256); });
    const int largest = quantized->format == kernels::Format::int8   ? 128
                        : quantized->format == kernels::Format::int4 ? 8
                                                                     : kernels::fp8_largest;
    quantized->scales.fill_(bound / largest);
  } else {
    fill_periodic(linear.weight, [&](const at::Tensor& start) { start.uniform_(-bound, bound); });
  }
  if (linear.bias.defined()) linear.bias.zero_();
}

/// Calls `store(first row, rows)` over a stored tensor. The rows are in memory of our own, so that
/// a profile of the CPU does not count them. A transposed tensor is read whole.
template <class Store>
void read_rows(const Checkpoint& checkpoint, const std::string& name, bool transposed,
               Store store) {
  const auto& [file, stored] = checkpoint.find(name);
  const at::ScalarType type = scalar_type(checkpoint.dtype_of(name).value_or(Dtype::fp32));
  const std::int64_t rows = stored.shape[0];
  const std::int64_t row_bytes = stored.bytes / rows;
  const std::int64_t columns = row_bytes / static_cast<std::int64_t>(at::elementSize(type));
  const std::int64_t step =
      transposed ? rows : std::clamp<std::int64_t>(chunk_elements / columns, 1, rows);
  std::vector<char> buffer(step * row_bytes);
  for (std::int64_t first = 0; first < rows; first += step) {
    const std::int64_t count = std::min(step, rows - first);
    read_bytes(file, stored.offset + first * row_bytes, count * row_bytes, buffer.data());
    const at::Tensor chunk = at::from_blob(buffer.data(), {count, columns}, type);
    if (!transposed) {
      store(first, chunk);
      continue;
    }
    const std::int64_t width = std::max<std::int64_t>(1, chunk_elements / rows);
    for (std::int64_t column = 0; column < columns; column += width) {
      store(column, chunk.narrow(1, column, std::min(width, columns - column)).t());
    }
  }
}

void read_vector(const Checkpoint& checkpoint, const std::string& name, const at::Tensor& target) {
  read_rows(checkpoint, name, false, [&](std::int64_t first, const at::Tensor& rows) {
    target.narrow(0, first, rows.size(0)).view(-1).copy_(rows.view(-1));
  });
}

void read_linear(const Checkpoint& checkpoint, const LinearSpec& spec, Linear& linear) {
  std::int64_t base = 0;
  for (const std::string& part : spec.parts) {
    read_rows(checkpoint, part + ".weight", spec.transposed,
              [&](std::int64_t first, const at::Tensor& rows) {
                if (linear.quantized) {
                  linear.quantized->store_rows(base + first, rows);
                } else {
                  linear.weight.narrow(0, base + first, rows.size(0)).copy_(rows);
                }
              });
    if (spec.bias) {
      read_vector(checkpoint, part + ".bias", linear.bias.narrow(0, base, spec.part_rows()));
    }
    base += spec.part_rows();
  }
}

void allocate_stored(const LinearSpec& spec, const Storage& storage, at::TensorOptions options,
                     Linear& linear) {
  for (StoredArray& array : stored_arrays(storage, spec.part_rows(), spec.columns,
                                          static_cast<std::int64_t>(options.dtype().itemsize()))) {
    array.shape.insert(array.shape.begin(), std::ssize(spec.parts));
    array.shape.push_back(array.element_bytes);
    linear.stored.push_back(at::empty(array.shape, options.dtype(at::kByte)));
  }
  linear.packed = {.format = storage.bits <= 4 ? kernels::Format::int4 : kernels::Format::int8,
                   .values = linear.stored[0].const_data_ptr<std::uint8_t>(),
                   .scales = static_cast<const float*>(linear.stored[1].const_data_ptr()),
                   .rows = spec.rows,
                   .columns = spec.columns};
}

std::optional<kernels::Matrix> for_our_kernels(const Linear& linear) {
  if (linear.packed) return linear.packed;
  if (!kernels::is_cpu_half(linear.weight)) return std::nullopt;
  return kernels::matrix_of(linear.weight);
}

/// The kernels take FP16. Other activations come only with a stored format, and so have no values.
void packed_product(const at::Tensor& x, const kernels::Matrix& w, const at::Tensor& y) {
  if (x.scalar_type() == at::kHalf) {
    kernels::quantized_matmul(x, w, y);
  } else if (x.scalar_type() == at::kBFloat16) {
    kernels::quantized_matmul(x.view(at::kHalf), w, y.view(at::kHalf));
  } else {
    const at::Tensor halves = at::empty(y.sizes(), y.options().dtype(at::kHalf));
    kernels::quantized_matmul(x.to(at::kHalf), w, halves);
    y.copy_(halves);
  }
}

}  // namespace

at::ScalarType scalar_type(Dtype dtype) {
  if (dtype == Dtype::fp32) return at::kFloat;
  return dtype == Dtype::bf16 ? at::kBFloat16 : at::kHalf;
}

at::Tensor Linear::operator()(const at::Tensor& x) const {
  const auto matrix = for_our_kernels(*this);
  if (!matrix) return bias.defined() ? at::addmm(bias, x, transposed) : at::mm(x, transposed);
  at::Tensor y = at::empty({x.size(0), matrix->rows}, x.options());
  packed_product(x.contiguous(), *matrix, y);
  if (bias.defined()) y.add_(bias);
  return y;
}

void Linear::multiply_rows(const at::Tensor& x, std::int64_t first_row, at::Tensor y) const {
  if (const auto matrix = for_our_kernels(*this)) {
    packed_product(x, matrix->slice(first_row, y.size(1)), y);
  } else {
    at::mm_out(y, x, columns(transposed, first_row, y.size(1)));
  }
}

at::Tensor Linear::dense(at::ScalarType type) const {
  if (!packed) return weight;
  const at::Tensor halves =
      kernels::dequantize(*packed, (quantized ? quantized->values : stored[0]).device());
  return type == at::kBFloat16 ? halves.view(type) : halves.to(type);
}

// One statement for each step at which Transformers lets a tensor go: C++ would keep every
// temporary of an expression until its end.
at::Tensor Norm::operator()(const at::Tensor& x) const {
  if (kind == NormKind::layer) return at::layer_norm(x, weight.sizes(), weight, bias, epsilon);
  if (kind == NormKind::rms && is_small(x)) {
    return kernels::is_cpu_half(x) ? kernels::rms_norm(x, weight, epsilon)
                                   : at::rms_norm(x, weight.sizes(), weight, epsilon);
  }
  at::Tensor y = x.to(at::kFloat);
  const at::Tensor variance = y.pow(2).mean(-1, true);
  y = y.mul(variance.add_(epsilon).rsqrt_());
  if (kind == NormKind::rms) return weight.mul(y.to(x.scalar_type()));
  if (weight.defined())
    y = y.mul(kind == NormKind::rms_fp32 ? weight : weight.to(at::kFloat).add(1.0));
  return y.to(x.scalar_type());
}

Linear Loader::load(const LinearSpec& spec) const {
  const Scope scope(Category::weights);
  const auto options = at::TensorOptions(device).dtype(floats);
  Linear linear;
  if (dtype == Dtype::stored && spec.storage) {
    TORCH_CHECK(!has_values, "a stored format needs a virtual GPU");
    allocate_stored(spec, *spec.storage, options, linear);
  } else if (const auto format = kernel_format(dtype); format && spec.quantizable) {
    linear.quantized = kernels::QuantizedWeight::empty(*format, spec.rows, spec.columns, device);
    linear.packed = linear.quantized->matrix();
  } else {
    linear.weight = at::empty({spec.rows, spec.columns}, options);
    linear.transposed = linear.weight.t();
  }
  if (spec.bias) linear.bias = at::empty({spec.rows}, options);

  const Scope while_filling(Category::other);
  if (has_values && checkpoint != nullptr) read_linear(*checkpoint, spec, linear);
  if (has_values && checkpoint == nullptr) fill_synthetic(linear, spec.columns);
  return linear;
}

Norm Loader::load(const NormSpec& spec) const {
  const Scope scope(Category::weights);
  const auto options = at::TensorOptions(device).dtype(floats);
  Norm norm{.kind = spec.kind, .epsilon = spec.epsilon, .weight = at::empty({spec.size}, options)};
  norm.weight.fill_(spec.kind == NormKind::rms_plus_one ? 0 : 1);
  if (spec.kind == NormKind::layer) norm.bias = at::empty({spec.size}, options).zero_();
  if (has_values && checkpoint != nullptr) {
    read_vector(*checkpoint, spec.name + ".weight", norm.weight);
    if (norm.bias.defined()) read_vector(*checkpoint, spec.name + ".bias", norm.bias);
  }
  return norm;
}

at::Tensor Loader::load(const TensorSpec& spec) const {
  const Scope scope(Category::weights);
  at::Tensor tensor =
      at::empty(spec.shape, at::TensorOptions(device).dtype(spec.buffer ? at::kFloat : floats));
  const Scope while_filling(Category::other);
  if (has_values && checkpoint != nullptr) read_vector(*checkpoint, spec.name, tensor);
  if (has_values && checkpoint == nullptr) tensor.uniform_(-0.1, 0.1);
  return tensor;
}

}  // namespace memprof::decoder

#include "models/decoder/replay/replay.hpp"

#include <c10/cuda/CUDACachingAllocator.h>

#include <algorithm>

#include "base/units.hpp"

namespace memprof::decoder {
namespace {

/// A segment, or a page of an expandable one, is at most 20 MiB more than its request at each end.
constexpr std::int64_t most_rounding_bytes = 40 * mib;

/// Whether letting go of it frees its memory.
bool is_sole_owner(const at::Tensor& tensor) {
  return !tensor.defined() || (tensor.use_count() == 1 && tensor.storage().use_count() == 1);
}

bool owns_alone(std::span<at::Tensor* const> cache) {
  return std::ranges::all_of(cache, [](const at::Tensor* one) { return is_sole_owner(*one); });
}

}  // namespace

std::uintptr_t address_of(const at::Tensor& tensor) {
  return tensor.defined() ? reinterpret_cast<std::uintptr_t>(tensor.storage().data()) : 0;
}

Replay::Form Replay::Form::of(const at::Tensor& tensor) {
  if (!tensor.defined()) return {};
  return {.sizes = at::DimVector(tensor.sizes()),
          .strides = at::DimVector(tensor.strides()),
          .offset = tensor.storage_offset(),
          .bytes = tensor.storage().nbytes(),
          .type = tensor.dtype()};
}

bool Replay::Form::is_that_of(const at::Tensor& tensor) const {
  if (!tensor.defined()) return bytes == 0;
  return bytes == tensor.storage().nbytes() && tensor.sizes().equals(sizes) &&
         tensor.strides().equals(strides) && offset == tensor.storage_offset() &&
         type == tensor.dtype();
}

at::Tensor Replay::run(const at::Tensor& input, std::span<at::Tensor* const> cache,
                       const std::function<at::Tensor()>& layer) {
  if (!owns_alone(cache)) return layer();
  return applies(input, cache) ? play(cache) : record(input, cache, layer);
}

bool Replay::applies(const at::Tensor& input, std::span<at::Tensor* const> cache) const {
  if (before_.empty() || !before_.back().is_that_of(input)) return false;
  for (std::size_t i = 0; i < cache.size(); ++i) {
    if (!before_[i].is_that_of(*cache[i])) return false;
  }
  return true;
}

// It keeps nothing of a layer that has other effects, such as the first, which makes cuBLAS's
// workspace.
at::Tensor Replay::record(const at::Tensor& input, std::span<at::Tensor* const> cache,
                          const std::function<at::Tensor()>& layer) {
  *this = {};
  std::vector<Form> before;
  std::vector<std::uintptr_t> held;
  for (const at::Tensor* tensor : cache) {
    before.push_back(Form::of(*tensor));
    held.push_back(address_of(*tensor));
  }
  before.push_back(Form::of(input));
  std::vector<internal::Tape::Event> events;
  at::Tensor output = [&] {
    const internal::Tape tape(events);
    return layer();
  }();

  // By block; 0 once it has been released or claimed.
  std::vector<std::uintptr_t> live;
  std::vector<std::int64_t> sizes;
  const auto take = [](std::vector<std::uintptr_t>& from, std::uintptr_t address) {
    const auto found = std::find(from.rbegin(), from.rend(), address);
    if (address == 0 || found == from.rend()) return std::optional<std::size_t>();
    *found = 0;
    return std::optional<std::size_t>(from.rend() - found - 1);
  };
  for (const auto& [address, bytes, label] : events) {
    if (bytes > 0) {
      steps_.push_back({Step::Kind::allocate, live.size(), bytes, label});
      live.push_back(address);
      sizes.push_back(bytes);
    } else if (const auto block = take(live, address)) {
      steps_.push_back({.kind = Step::Kind::release, .index = *block, .bytes = sizes[*block]});
    } else if (const auto place = take(held, address)) {
      steps_.push_back({.kind = Step::Kind::drop_from_cache, .index = *place});
    } else {
      return output;
    }
  }
  for (std::size_t place = 0; place <= cache.size(); ++place) {
    const at::Tensor& tensor = place < cache.size() ? *cache[place] : output;
    if (!is_sole_owner(tensor)) return output;
    if (const auto block = take(live, address_of(tensor))) {
      results_.push_back({.place = place, .block = *block, .form = Form::of(tensor)});
    } else if (place == cache.size() || address_of(tensor) != held[place] ||
               !before[place].is_that_of(tensor)) {
      return output;
    }
  }
  if (std::ranges::any_of(live, std::identity())) return output;
  blocks_.resize(live.size());
  before_ = std::move(before);
  find_pools_left_alone();
  return output;
}

void Replay::find_pools_left_alone() {
  pools_left_alone_ = results_.back().form == before_.back() ? Pools::both : Pools::none;
  const auto changes = [&](std::size_t bytes) {
    pools_left_alone_ =
        std::min(pools_left_alone_, pools_untouched_by(static_cast<std::int64_t>(bytes)));
  };
  for (const Result& result : std::span(results_).first(results_.size() - 1))
    changes(result.form.bytes);
  for (const Step& step : steps_) {
    if (step.kind == Step::Kind::drop_from_cache) changes(before_[step.index].bytes);
    if (step.kind == Step::Kind::allocate && pools_untouched_by(step.bytes) != Pools::none)
      most_growth_bytes_ += step.bytes + most_rounding_bytes;
  }
}

Pools Replay::pools_left_alone(const at::Tensor& input, std::span<at::Tensor* const> cache) const {
  const bool may_repeat = pools_left_alone_ != Pools::none && is_sole_owner(input) &&
                          owns_alone(cache) && applies(input, cache);
  return may_repeat ? pools_left_alone_ : Pools::none;
}

void Replay::take_step(const Step& step, internal::Labeller& labeller,
                       std::span<at::Tensor* const> cache) {
  if (step.kind == Step::Kind::allocate) {
    labeller.set(step.label);
    try {
      blocks_[step.index] = c10::cuda::CUDACachingAllocator::get()->allocate(step.bytes);
    } catch (const c10::OutOfMemoryError&) {
      // The layer would have left in the cache what it had made so far.
      for (const Result& result : results_) {
        if (result.place < cache.size() && blocks_[result.block] && !cache[result.place]->defined())
          *cache[result.place] = claim(result);
      }
      throw;
    }
  } else if (step.kind == Step::Kind::release) {
    blocks_[step.index].clear();
  } else {
    cache[step.index]->reset();
  }
}

at::Tensor Replay::claim(const Result& result) {
  const Form& form = result.form;
  at::Tensor tensor = at::detail::make_tensor<c10::TensorImpl>(
      c10::Storage({}, form.bytes, std::move(blocks_[result.block]),
                   c10::cuda::CUDACachingAllocator::get(), /*resizable=*/true),
      c10::DispatchKeySet(c10::DispatchKey::CUDA), form.type);
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(form.sizes, form.strides, form.offset);
  return tensor;
}

at::Tensor Replay::play(std::span<at::Tensor* const> cache) {
  internal::Labeller labeller;
  try {
    for (const Step& step : steps_) take_step(step, labeller, cache);
  } catch (const c10::Error&) {
    // As the layer's temporaries would go.
    for (c10::DataPtr& block : blocks_) block.clear();
    throw;
  }
  for (const Result& result : results_) {
    if (result.place < cache.size()) *cache[result.place] = claim(result);
  }
  return claim(results_.back());
}

void Replay::play_withheld(Withheld& withheld, std::uintptr_t input, std::uintptr_t output,
                           std::span<at::Tensor* const> cache) {
  internal::Labeller labeller;
  for (const Step& step : steps_) {
    // No block lies at so low an address.
    const std::uintptr_t address = step.index == results_.back().block ? output : step.index + 1;
    if (step.kind == Step::Kind::drop_from_cache || !withheld.takes(step.bytes)) {
      withheld.flush();
      take_step(step, labeller, cache);
    } else if (step.kind == Step::Kind::allocate) {
      withheld.allocate(address, step.bytes, step.label);
    } else {
      withheld.release(address, step.bytes);
    }
  }
  withheld.release(input, static_cast<std::int64_t>(before_.back().bytes));
  for (const Result& result : results_) {
    if (result.place < cache.size()) *cache[result.place] = claim(result);
  }
}

}  // namespace memprof::decoder

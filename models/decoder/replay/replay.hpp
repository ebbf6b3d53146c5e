// Repeats a layer's requests to the allocator, without its operators.
//
// Within one pass, layers that are alike and have like caches ask for the same sizes in the same
// order. On a virtual GPU nothing else comes of them, and dispatch is most of their time.
#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <optional>
#include <span>

#include "models/decoder/replay/withheld.hpp"

namespace memprof::decoder {

/// Of its storage; 0 for one that is undefined.
std::uintptr_t address_of(const at::Tensor& tensor);

/// For one kind of layer in one pass, or for other work that the forms of its tensors decide.
class Replay {
 public:
  /// What `layer()` would return, and do to `cache`, which is every tensor that it may replace.
  at::Tensor run(const at::Tensor& input, std::span<at::Tensor* const> cache,
                 const std::function<at::Tensor()>& layer);

  /// The pools in which `input = run(input, cache)` would only move `input`.
  Pools pools_left_alone(const at::Tensor& input, std::span<at::Tensor* const> cache) const;
  /// A bound on what the large pool takes from the driver for one layer.
  std::int64_t most_growth_bytes() const { return most_growth_bytes_; }
  /// As that assignment, where the hidden state would move between these addresses.
  void play_withheld(Withheld& withheld, std::uintptr_t input, std::uintptr_t output,
                     std::span<at::Tensor* const> cache);

 private:
  /// A tensor without its memory. All zeros for one that is undefined.
  struct Form {
    at::DimVector sizes;
    at::DimVector strides;
    std::int64_t offset = 0;
    std::size_t bytes = 0;
    caffe2::TypeMeta type;

    static Form of(const at::Tensor& tensor);
    bool is_that_of(const at::Tensor& tensor) const;
    bool operator==(const Form&) const = default;
  };
  struct Step {
    enum class Kind : std::uint8_t { allocate, release, drop_from_cache };
    Kind kind;
    /// Of a block, in the order of allocation, or of the cache's tensor.
    std::size_t index;
    std::int64_t bytes = 0;
    internal::Label label;
  };
  /// A block that outlives the layer. The place after the cache's is the output.
  struct Result {
    std::size_t place;
    std::size_t block;
    Form form;
  };

  bool applies(const at::Tensor& input, std::span<at::Tensor* const> cache) const;
  at::Tensor record(const at::Tensor& input, std::span<at::Tensor* const> cache,
                    const std::function<at::Tensor()>& layer);
  void find_pools_left_alone();
  void take_step(const Step& step, internal::Labeller& labeller,
                 std::span<at::Tensor* const> cache);
  at::Tensor claim(const Result& result);
  at::Tensor play(std::span<at::Tensor* const> cache);

  /// The cache's, and then the input's. Empty until a layer has been recorded whole.
  std::vector<Form> before_;
  std::vector<Step> steps_;
  /// The output is last.
  std::vector<Result> results_;
  std::vector<c10::DataPtr> blocks_;
  Pools pools_left_alone_ = Pools::none;
  std::int64_t most_growth_bytes_ = 0;
};

}  // namespace memprof::decoder

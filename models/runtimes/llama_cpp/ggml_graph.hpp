// The sizes of a graph's tensors on one device, and the buffer that ggml would lay them out in.
#pragma once

#include <cstdint>
#include <vector>

namespace memprof::llama_cpp {

class GgmlGraph {
 public:
  using Tensor = std::size_t;
  /// One that is outside the buffer, as a weight on the device is.
  static constexpr Tensor resident = 0;

  /// The result of the next operator.
  Tensor result(std::int64_t bytes, std::vector<Tensor> sources);
  /// The same for one that overwrites a source of its size, if nothing else needs that.
  Tensor in_place(std::vector<Tensor> sources);
  /// A copy from the host. It is made when the split in hand starts.
  Tensor input(std::int64_t bytes);
  /// A split is a stretch of operators that runs with no copy from the host in between.
  void start_split() { splits_.emplace_back(); }

  std::int64_t bytes_of(Tensor tensor) const { return nodes_[tensor].bytes; }
  /// With the gaps that freed tensors leave.
  std::int64_t buffer_bytes() const;

 private:
  struct Node {
    std::int64_t bytes = 0;
    std::vector<Tensor> sources;
    bool overwrites = false;
  };
  struct Split {
    std::vector<Tensor> inputs;
    std::vector<Tensor> results;
  };

  std::vector<Node> nodes_ = {Node{}};
  std::vector<Split> splits_ = {Split{}};
};

}  // namespace memprof::llama_cpp

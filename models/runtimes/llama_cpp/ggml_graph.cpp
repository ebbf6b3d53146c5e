#include "models/runtimes/llama_cpp/ggml_graph.hpp"

#include <algorithm>
#include <map>

namespace memprof::llama_cpp {
namespace {

/// As a CUDA buffer places its tensors.
std::int64_t aligned(std::int64_t bytes) { return (bytes + 127) / 128 * 128; }

/// Gives each tensor the smallest gap that holds it, or else the end.
class BestFit {
 public:
  std::int64_t take(std::int64_t bytes) {
    auto best = gaps_.end();
    for (auto gap = gaps_.begin(); gap != gaps_.end(); ++gap) {
      if (gap->second >= bytes && (best == gaps_.end() || gap->second <= best->second)) best = gap;
    }
    if (best == gaps_.end()) {
      end_ += bytes;
      highest_ = std::max(highest_, end_);
      return end_ - bytes;
    }
    const auto [offset, room] = *best;
    gaps_.erase(best);
    if (room > bytes) gaps_[offset + bytes] = room - bytes;
    return offset;
  }

  void give_back(std::int64_t offset, std::int64_t bytes) {
    if (const auto after = gaps_.extract(offset + bytes)) bytes += after.mapped();
    if (auto before = gaps_.lower_bound(offset); before != gaps_.begin()) {
      if (--before; before->first + before->second == offset) {
        offset = before->first;
        bytes += before->second;
        gaps_.erase(before);
      }
    }
    if (offset + bytes == end_) {
      end_ = offset;
    } else {
      gaps_[offset] = bytes;
    }
  }

  std::int64_t highest() const { return highest_; }

 private:
  /// Bytes by offset.
  std::map<std::int64_t, std::int64_t> gaps_;
  std::int64_t end_ = 0;
  std::int64_t highest_ = 0;
};

}  // namespace

GgmlGraph::Tensor GgmlGraph::result(std::int64_t bytes, std::vector<Tensor> sources) {
  splits_.back().results.push_back(nodes_.size());
  nodes_.push_back({.bytes = bytes, .sources = std::move(sources)});
  return nodes_.size() - 1;
}

GgmlGraph::Tensor GgmlGraph::in_place(std::vector<Tensor> sources) {
  const std::int64_t bytes = bytes_of(sources.at(0));
  const Tensor tensor = result(bytes, std::move(sources));
  nodes_.back().overwrites = true;
  return tensor;
}

GgmlGraph::Tensor GgmlGraph::input(std::int64_t bytes) {
  splits_.back().inputs.push_back(nodes_.size());
  nodes_.push_back({.bytes = bytes});
  return nodes_.size() - 1;
}

std::int64_t GgmlGraph::buffer_bytes() const {
  std::vector<int> readers(nodes_.size());
  for (const Node& node : nodes_) {
    for (const Tensor source : node.sources) ++readers[source];
  }
  BestFit buffer;
  std::map<Tensor, std::int64_t> offsets;
  const auto place = [&](Tensor tensor) {
    const Node& node = nodes_[tensor];
    const auto spent = std::ranges::find_if(node.sources, [&](Tensor source) {
      return readers[source] == 1 && bytes_of(source) == node.bytes && offsets.contains(source);
    });
    if (node.overwrites && spent != node.sources.end()) {
      offsets[tensor] = offsets.extract(*spent).mapped();
    } else if (node.bytes > 0) {
      offsets[tensor] = buffer.take(aligned(node.bytes));
    }
    for (const Tensor source : node.sources) {
      if (--readers[source] > 0) continue;
      if (const auto held = offsets.extract(source))
        buffer.give_back(held.mapped(), aligned(bytes_of(source)));
    }
  };
  for (const Split& split : splits_) {
    std::ranges::for_each(split.inputs, place);
    std::ranges::for_each(split.results, place);
  }
  return buffer.highest();
}

}  // namespace memprof::llama_cpp

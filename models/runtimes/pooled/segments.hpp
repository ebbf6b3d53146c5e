// What PyTorch's caching allocator reserves for a short list of large tensors, from an empty cache.
// The rules link no LibTorch, and so cannot ask the real one.
#pragma once

#include <cstdint>
#include <vector>

namespace memprof::pooled {

class Segments {
 public:
  /// Gives its block back when it is destroyed or assigned to, as a tensor does.
  class Tensor {
   public:
    Tensor() = default;
    Tensor(Segments* owner, std::int64_t address) : owner_(owner), address_(address) {}
    Tensor(Tensor&& other) noexcept { *this = std::move(other); }
    Tensor& operator=(Tensor&& other) noexcept;
    ~Tensor() { release(); }
    void release();

   private:
    Segments* owner_ = nullptr;
    std::int64_t address_ = 0;
  };

  /// Those of 1 MiB or less have a pool of their own, and are not counted.
  [[nodiscard]] Tensor take(std::int64_t bytes);

  std::int64_t peak_bytes() const { return peak_bytes_; }
  std::int64_t reserved_bytes() const { return reserved_bytes_; }

 private:
  struct Block {
    std::int64_t address;
    std::int64_t bytes;
    bool starts_segment;
    bool is_free;
  };
  void give_back(std::int64_t address);

  /// By address.
  std::vector<Block> blocks_;
  std::int64_t live_bytes_ = 0;
  std::int64_t peak_bytes_ = 0;
  std::int64_t reserved_bytes_ = 0;
};

}  // namespace memprof::pooled

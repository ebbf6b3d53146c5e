// A server's free blocks, as vLLM's BlockPool keeps them. Those with cached tokens are taken last,
// the oldest first, and a sequence's from its end.
#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <utility>

namespace memprof::traffic {

class BlockPool {
 public:
  /// Names the cached blocks that were given back together.
  using Receipt = std::int64_t;
  static constexpr Receipt no_receipt = -1;

  explicit BlockPool(std::int64_t blocks) : free_(blocks), blank_(blocks) {}

  std::int64_t free() const { return free_; }

  /// No more than are free.
  void take(std::int64_t blocks) {
    free_ -= blocks;
    for (blank_ -= blocks; blank_ < 0;) {
      const std::int64_t evicted = std::min(-blank_, cached_.front());
      blank_ += evicted;
      cached_.front() -= evicted;
      if (cached_.front() > 0) continue;
      cached_.pop_front();
      ++first_;
    }
  }

  Receipt give_back(std::int64_t blank, std::int64_t cached) {
    free_ += blank + cached;
    blank_ += blank;
    cached_.push_back(cached);
    return first_ + std::ssize(cached_) - 1;
  }

  std::int64_t still_cached(Receipt receipt) const {
    return receipt >= first_ ? cached_[receipt - first_] : 0;
  }

  /// Takes those that are still cached.
  void reclaim(Receipt receipt) {
    if (receipt >= first_) free_ -= std::exchange(cached_[receipt - first_], 0);
  }

 private:
  std::int64_t free_;
  std::int64_t blank_;
  std::deque<std::int64_t> cached_;
  Receipt first_ = 0;
};

}  // namespace memprof::traffic

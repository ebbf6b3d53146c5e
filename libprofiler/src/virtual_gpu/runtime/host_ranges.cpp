#include "virtual_gpu/runtime/host_ranges.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <map>
#include <mutex>
#include <span>

#include "virtual_gpu/state.hpp"

namespace memprof::virtual_gpu {
namespace {

constexpr std::size_t host_page_bytes = 4096;
/// In an entry of /proc/self/pagemap: the page is in RAM, or in swap.
constexpr std::uint64_t page_is_backed = std::uint64_t{3} << 62;

std::span<char> whole_pages(void* start, std::size_t bytes) {
  const std::size_t before =
      std::min(-reinterpret_cast<std::uintptr_t>(start) % host_page_bytes, bytes);
  return {static_cast<char*>(start) + before, (bytes - before) / host_page_bytes * host_page_bytes};
}

bool advise(std::span<char> pages, int advice) {
  return !pages.empty() && madvise(pages.data(), pages.size(), advice) == 0;
}

std::int64_t resident_bytes(std::span<char> pages) {
  std::array<unsigned char, 4096> states{};
  std::int64_t resident = 0;
  while (!pages.empty()) {
    const std::size_t count = std::min(pages.size() / host_page_bytes, states.size());
    if (mincore(pages.data(), count * host_page_bytes, states.data()) != 0) break;
    resident += std::ranges::count_if(std::span(states).first(count), [](int s) { return s & 1; });
    pages = pages.subspan(count * host_page_bytes);
  }
  return resident * static_cast<std::int64_t>(host_page_bytes);
}

void add_to(HostGauge& gauge, std::int64_t bytes) {
  const std::int64_t now = std::atomic_ref(gauge.now) += bytes;
  // Also what it was before a fall, which may have been reached before the last look.
  const std::int64_t high = std::max(now, now - bytes);
  const std::atomic_ref most(gauge.most);
  for (std::int64_t seen = most; seen < high && !most.compare_exchange_weak(seen, high);) {
  }
}

class HostRanges {
 public:
  void add(char* start, std::size_t bytes, HostUse use) {
    const std::scoped_lock lock(mutex);
    const bool is_inside = around(start, bytes) != nullptr;
    if (is_inside && use == HostUse::zeros) return;
    const Range range{bytes, use, getpid()};
    if (!(is_inside ? inner_ : outer_).emplace(start, range).second) return;
    if (!is_inside)
      std::atomic_ref(tally().declared_late_bytes) += resident_bytes(whole_pages(start, bytes));
    count(range, is_inside, 1);
    if (!is_inside) advise(whole_pages(start, bytes), MADV_DONTDUMP);
  }

  std::size_t remove(char* start, HostUse use) {
    const std::scoped_lock lock(mutex);
    for (auto* ranges : {&inner_, &outer_}) {
      const auto found = ranges->find(start);
      if (found == ranges->end() || found->second.use != use) continue;
      const Range range = ranges->extract(found).mapped();
      count(range, ranges == &inner_, -1);
      if (ranges == &outer_) advise(whole_pages(start, range.bytes), MADV_DODUMP);
      return range.bytes;
    }
    return 0;
  }

  bool is_private(char* start, std::size_t bytes) {
    const std::scoped_lock lock(mutex);
    const Range* range = around(start, bytes);
    return range != nullptr && range->use != HostUse::registered;
  }

  std::mutex mutex;

 private:
  struct Range {
    std::size_t bytes;
    HostUse use;
    /// A forked child inherits the range, and its parent goes on counting it.
    pid_t owner;
  };

  const Range* around(char* start, std::size_t bytes) const {
    auto next = outer_.upper_bound(start);
    if (next == outer_.begin()) return nullptr;
    const auto& [first, range] = *--next;
    return start + bytes <= first + range.bytes ? &range : nullptr;
  }

  static void count(const Range& range, bool is_inside, std::int64_t sign) {
    if (range.owner != getpid()) return;
    const std::int64_t bytes = sign * static_cast<std::int64_t>(range.bytes);
    if (!is_inside) add_to(tally().declared, bytes);
    if (range.use != HostUse::zeros) add_to(tally().pinned, bytes);
  }

  std::map<char*, Range> outer_;
  /// Those that were registered within another.
  std::map<char*, Range> inner_;
};

HostRanges& host_ranges() {
  // Never destroyed: LibTorch frees pinned memory from its own static destructors.
  static HostRanges* const instance = [] {
    const auto unlock = [] { host_ranges().mutex.unlock(); };
    pthread_atfork([] { host_ranges().mutex.lock(); }, unlock, unlock);
    return new HostRanges;
  }();
  return *instance;
}

bool reads_as_zeros(const char* from, const char* to) {
  return from == to || (*from == 0 && std::memcmp(from, from + 1, to - from - 1) == 0);
}

/// A private page that nothing backs is zeros, and to read it would take a fault.
bool pages_are_zeros(std::span<char> pages, int pagemap) {
  std::array<std::uint64_t, 4096> entries{};
  for (char* page = pages.data(); page != pages.data() + pages.size();) {
    const std::size_t left = (pages.data() + pages.size() - page) / host_page_bytes;
    const auto some = std::span(entries).first(std::min(left, entries.size()));
    const auto place = reinterpret_cast<std::uintptr_t>(page) / host_page_bytes * sizeof entries[0];
    if (pread(pagemap, some.data(), some.size_bytes(), static_cast<off_t>(place)) !=
        static_cast<ssize_t>(some.size_bytes()))
      std::ranges::fill(some, page_is_backed);
    for (const std::uint64_t entry : some) {
      if ((entry & page_is_backed) != 0 && !reads_as_zeros(page, page + host_page_bytes))
        return false;
      page += host_page_bytes;
    }
  }
  return true;
}

}  // namespace

void declare_host_range(void* start, std::size_t bytes, HostUse use) {
  host_ranges().add(static_cast<char*>(start), bytes, use);
}

std::size_t forget_host_range(void* start, HostUse use) {
  return host_ranges().remove(static_cast<char*>(start), use);
}

void zero_host_bytes(void* start, std::size_t bytes) {
  char* const first = static_cast<char*>(start);
  std::span<char> dropped = whole_pages(start, bytes);
  if (dropped.empty() || !host_ranges().is_private(first, bytes) || !advise(dropped, MADV_DONTNEED))
    dropped = {first, 0};
  std::fill(first, dropped.data(), 0);
  std::fill(dropped.data() + dropped.size(), first + bytes, 0);
}

// For Python's hook, which names only private memory that no file backs.
extern "C" {

void memprof_host_declare(void* start, std::size_t bytes) {
  declare_host_range(start, bytes, HostUse::zeros);
}

void memprof_host_forget(void* start, std::size_t /*bytes*/) {
  forget_host_range(start, HostUse::zeros);
}

bool memprof_host_is_declared(char* start, std::size_t bytes) {
  return host_ranges().is_private(start, bytes);
}

void memprof_host_zero(void* start, std::size_t bytes) { zero_host_bytes(start, bytes); }

bool memprof_host_is_zeros(char* start, std::size_t bytes) {
  const std::span<char> pages = whole_pages(start, bytes);
  if (!reads_as_zeros(start, pages.data()) ||
      !reads_as_zeros(pages.data() + pages.size(), start + bytes))
    return false;
  const int pagemap = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
  const bool are_zeros = pages_are_zeros(pages, pagemap);
  if (pagemap >= 0) close(pagemap);
  return are_zeros;
}

}  // extern "C"

}  // namespace memprof::virtual_gpu

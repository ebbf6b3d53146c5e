// The stacks of C++ calls: taken as addresses at each allocation, and named only for a profile.
#pragma once

#include <tsl/robin_map.h>

#include <filesystem>
#include <map>
#include <mutex>
#include <vector>

#include "recording/ledger.hpp"

namespace memprof::capture {

/// Return addresses, innermost first.
using Addresses = std::vector<void*>;

/// Not thread-safe.
class NativeStacks {
 public:
  NativeStacks();

  /// Sets the calling thread, and its stack, which is 0 once there are too many different ones.
  [[gnu::noinline]] void add_caller(Origin& origin);
  const Addresses& addresses(StackId stack) const { return stacks_[stack]; }

 private:
  StackId take();

  int (*unwind_)(void** addresses, int room);
  tsl::robin_map<std::size_t, StackId> by_hash_;
  std::vector<Addresses> stacks_ = {{}};
};

/// Reads symbols and DWARF through elfutils. Thread-safe.
class Symbols {
 public:
  Symbols();
  Symbols(const Symbols&) = delete;
  Symbols& operator=(const Symbols&) = delete;
  ~Symbols();

  /// Outermost first, with the calls that were inlined.
  std::vector<Frame> frames(const Addresses& addresses);

 private:
  class Reader;
  std::mutex mutex_;
  std::unique_ptr<Reader> reader_;
  std::map<void*, std::vector<Frame>> known_;
};

}  // namespace memprof::capture

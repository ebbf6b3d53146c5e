// The stacks of C++ calls: taken as addresses at each allocation, and named only for a profile.
#pragma once

#include <tsl/robin_map.h>

#include <filesystem>
#include <map>
#include <mutex>
#include <vector>

#include "memprof/stacks.hpp"
#include "recording/ledger.hpp"

namespace memprof::capture {

struct Stack {
  /// Return addresses, innermost first.
  std::vector<void*> addresses;
  /// In their place: a line for each Python frame, outermost first, with its line's number, its
  /// function and its file between tabs.
  std::string python;
};

/// Not thread-safe.
class NativeStacks {
 public:
  /// While a thread has one, it stands for that thread's calls.
  static inline constinit thread_local const char* python_stack = nullptr;

  NativeStacks();

  /// Sets the calling thread, and its stack, which is 0 once there are too many different ones.
  [[gnu::noinline]] void add_caller(Origin& origin);
  const Stack& operator[](StackId stack) const { return stacks_[stack]; }

 private:
  StackId take();

  int (*unwind_)(void** addresses, int room);
  tsl::robin_map<std::size_t, StackId> by_hash_;
  std::vector<Stack> stacks_ = {Stack{}};
};

/// Reads symbols and DWARF through elfutils. Thread-safe.
class Symbols {
 public:
  Symbols();
  Symbols(const Symbols&) = delete;
  Symbols& operator=(const Symbols&) = delete;
  ~Symbols();

  /// Outermost first, with the calls that were inlined.
  std::vector<Frame> frames(const Stack& stack);

 private:
  class Reader;
  std::mutex mutex_;
  std::unique_ptr<Reader> reader_;
  std::map<void*, std::vector<Frame>> known_;
  std::map<std::string, std::optional<Frame>> known_in_python_;
};

}  // namespace memprof::capture

// Measures where one card's memory goes in a CUDA program that has no LibTorch. Link memprof::cuda,
// and memprof/profiler.hpp is this file.
//
//   memprof::Profiler profiler({.label = "my-engine"});
//   { memprof::Scope scope(memprof::Category::weights); cudaMalloc(&weights, bytes); }
//   { memprof::Phase phase("decode", 1); step(); }
//   profiler.finish().save("profile.json");
#pragma once

#include <chrono>
#include <cstddef>
#include <filesystem>
#include <memory>
#include <string>

#include "memprof/error.hpp"
#include "memprof/export.hpp"
#include "memprof/profile.hpp"
#include "memprof/scope.hpp"
#include "memprof/stats.hpp"

namespace memprof {
// So that linking the other library is an error, and not a crash.
inline namespace without_libtorch {

struct ProfilerOptions {
  /// CUDA's index of the card. -1 is this thread's current one.
  int device = -1;
  /// Pairs this run with the same one in another profile.
  std::string label{};
  /// If set, the profile is saved here every `save_interval`, on running out of memory, and at the
  /// end. Each save replaces the file in one step, so the last one survives even SIGKILL.
  std::filesystem::path save_path{};
  std::chrono::milliseconds save_interval = std::chrono::minutes(1);
  /// Where the profile is saved when an allocation fails, if there is no `save_path`. Empty is
  /// nowhere.
  std::filesystem::path post_mortem_path = "memprof-oom.json";
  /// Takes the call stack of each allocation, so that a profile names lines. Build with -g for
  /// those.
  bool stacks = true;
};

/// One Profiler can watch a card at a time. Its methods may be called from any thread.
class MEMPROF_API Profiler {
 public:
  /// Starts at once. Buffers from before the process's first Profiler count only once they are
  /// tagged. Throws InputError if there is no such card, CUPTI is missing or taken, or a path
  /// cannot be written.
  explicit Profiler(const ProfilerOptions& options = {});
  Profiler(const Profiler&) = delete;
  Profiler& operator=(const Profiler&) = delete;
  /// Finishes if that has not been done, and reports a failed save on stderr.
  ~Profiler();

  /// Gives a category to memory that already exists: a buffer, a part of one, or an arena's block.
  /// This corrects the split at the peak, but a category's own high-water mark and the timeline
  /// change only from now on. The host's memory, and another card's, is ignored.
  void tag(const void* pointer, std::size_t bytes, Category category);
  void tag(const void* pointer, std::size_t bytes, Role role);

  /// Takes one lock and calls nothing in CUDA, so it can serve a metrics endpoint.
  Stats stats() const;

  /// The profile so far. The Profiler goes on.
  Profile snapshot() const;

  /// Stops, writes the file that the options name, and returns a profile of one run. Later calls
  /// return the same profile. Throws RunError if the file cannot be written.
  Profile finish();

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

/// For an engine that cuts its own blocks from a large buffer. Each block then has its own line and
/// category, and the rest of that buffer is unused. A block ends with `arena_free`, with a new
/// block that overlaps it, or with its buffer. With no Profiler running, these record nothing.
MEMPROF_API void arena_allocate(const void* pointer, std::size_t bytes) noexcept;
MEMPROF_API void arena_free(const void* pointer) noexcept;

}  // namespace without_libtorch
}  // namespace memprof

// The Profiler of a program without LibTorch.
#include "memprof/cuda_profiler.hpp"

#include "capture/agent.hpp"
#include "capture/cuda/backend.hpp"
#include "capture/cuda/buffers.hpp"
#include "capture/session.hpp"
#include "virtual_gpu/control.hpp"

namespace memprof {
inline namespace without_libtorch {
namespace {

/// More than any card, so that no address overflows.
constexpr std::size_t largest_range = std::size_t{1} << 56;

std::uintptr_t address_of(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }

bool is_range(const void* pointer, std::size_t bytes) {
  return bytes > 0 && bytes <= largest_range && capture::find_buffer(pointer);
}

}  // namespace

extern "C" MEMPROF_API void memprof_start_agent() {
  capture::agent::start(virtual_gpu::most_cards);
}

class [[gnu::visibility("hidden")]] Profiler::Impl : public capture::Session {
  using Session::Session;
};

Profiler::Profiler(const ProfilerOptions& options)
    : impl_(std::make_unique<Impl>(capture::SessionOptions::of(options),
                                   capture::make_calls_backend(options.device))) {}

Profiler::~Profiler() {
  if (impl_->is_inherited()) std::ignore = impl_.release();
}

void Profiler::tag(const void* pointer, std::size_t bytes, Category category) {
  tag(pointer, bytes, role_of(category));
}

void Profiler::tag(const void* pointer, std::size_t bytes, Role role) {
  if (impl_->is_inherited() || !is_range(pointer, bytes)) return;
  capture::Buffers::of_process().tag(impl_->slot_index(), address_of(pointer),
                                     static_cast<std::int64_t>(bytes), role);
}

Stats Profiler::stats() const { return impl_->stats(); }

Profile Profiler::snapshot() const { return impl_->snapshot(); }

Profile Profiler::finish() { return impl_->finish(); }

// NOLINTBEGIN(bugprone-exception-escape): only if the host has no memory left
void arena_allocate(const void* pointer, std::size_t bytes) noexcept {
  if (!is_range(pointer, bytes)) return;
  capture::Buffers::of_process().allocate_block(address_of(pointer),
                                                static_cast<std::int64_t>(bytes));
}

void arena_free(const void* pointer) noexcept {
  capture::Buffers::of_process().free_block(address_of(pointer));
}
// NOLINTEND(bugprone-exception-escape)

}  // namespace without_libtorch
}  // namespace memprof

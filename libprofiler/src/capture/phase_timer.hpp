// Times one Phase without making the program wait.
#pragma once

#include "recording/phase_book.hpp"

namespace memprof::capture {

/// The steady clock for the CPU's slot, and else CUDA events on the thread's current stream. Null
/// where nothing can be timed, as while a CUDA graph is captured.
std::unique_ptr<PhaseTimer> start_phase_timer(int slot) noexcept;

}  // namespace memprof::capture

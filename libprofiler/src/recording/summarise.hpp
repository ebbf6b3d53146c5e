// The one place where events become a Run.
#pragma once

#include "recording/recorder.hpp"

namespace memprof {

/// Gives `run`, which has its device, all that the events tell: tensors' bytes, phases, the
/// timeline and any failure. The source then adds what only it knows, and calls finalise.
/// Returns the blocks for describe_stacks, which is slow and needs no lock.
HeldBlocks summarise(Recorder& recorder, const Names& names, Run& run);

}  // namespace memprof

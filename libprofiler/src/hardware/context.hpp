// What this process holds on a card outside PyTorch's allocator.
#pragma once

#include "memprof/run.hpp"

namespace memprof {

/// Sets outside_allocator_bytes for a run that has its device, and warns of other processes.
/// `used_bytes` is the whole card's, and `reserved_bytes` the allocator's, both at this moment.
void measure_context(Run& run, const std::string& uuid, std::int64_t used_bytes,
                     std::int64_t reserved_bytes);

/// It is left out of the need, since the driver moves it to the host when the card is full.
void warn_of_managed_memory(Run& run, std::int64_t bytes);

}  // namespace memprof

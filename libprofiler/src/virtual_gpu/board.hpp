// Takes and gives back memory of the cards. What returns false did not fit, and is noted in the
// seat.
#pragma once

#include <functional>

#include "virtual_gpu/seat.hpp"

namespace memprof::virtual_gpu {

/// Every other call here opens it too.
bool open_context(int device);
bool has_context(int device);

/// `page_bytes` more of the card, for a request of `asked_bytes`.
bool commit(int device, std::size_t page_bytes, std::size_t asked_bytes);
void uncommit(int device, std::size_t page_bytes, std::size_t asked_bytes);

/// Makes the driver hold at least this much for a part, on the current device.
bool hold(Part part, std::int64_t bytes);

void update_seat(int device, const std::function<void(Seat&)>& update);

/// By all living processes, on the card with this index.
std::int64_t used_bytes(int index);

}  // namespace memprof::virtual_gpu

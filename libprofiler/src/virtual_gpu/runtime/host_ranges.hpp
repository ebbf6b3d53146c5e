// The host's memory that counts in full and need not be touched: see Tally::declared.
#pragma once

#include <cstddef>
#include <cstdint>

namespace memprof::virtual_gpu {

enum class HostUse : std::uint8_t {
  pinned,      ///< Our own mapping.
  registered,  ///< The program's, which may be a file's or shared, so its pages must stay.
  zeros,       ///< Private memory that Python's hook has named.
};

void declare_host_range(void* start, std::size_t bytes, HostUse use);
/// Returns its bytes, or 0 if there was none.
std::size_t forget_host_range(void* start, HostUse use);

/// As memset to 0, but whole pages of a declared range are given back to the system.
void zero_host_bytes(void* start, std::size_t bytes);

}  // namespace memprof::virtual_gpu

// The seccomp filter that stops a sandboxed program at the calls which could leave a trace.
#pragma once

#include <linux/filter.h>

#include <cstdint>
#include <span>
#include <vector>

namespace memprof::sandbox {

/// A call to stop at. With an `argument`, only where that has or lacks what the rest says.
struct Trap {
  enum class When : std::uint8_t { always, not_null, lacks_bits, equals };

  long number = 0;
  When when = When::always;
  int argument = 0;
  std::uint32_t value = 0;
};

/// mseal, of Linux 6.10. What later calls may write is not known, so they are all stopped at.
inline constexpr long last_known_call = 462;

std::vector<sock_filter> compile_filter(std::span<const Trap> traps);

/// For this process and all that it starts. Returns 0 or errno. It makes only system calls.
///
/// A call that is stopped at fails unless a tracer is there, so nothing gets through without one.
int install_filter(const std::vector<sock_filter>& filter);

}  // namespace memprof::sandbox

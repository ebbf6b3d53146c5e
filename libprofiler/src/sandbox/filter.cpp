#include "sandbox/filter.hpp"

#include <linux/audit.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>

#include "sandbox/shortcut.hpp"

namespace memprof::sandbox {
namespace {

constexpr sock_filter stop = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRACE);
constexpr sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);

sock_filter load(std::size_t offset) {
  return BPF_STMT(BPF_LD | BPF_W | BPF_ABS, static_cast<std::uint32_t>(offset));
}

/// Skips so many instructions if the comparison holds, and so many if not.
sock_filter branch(std::uint16_t comparison, std::uint32_t value, std::uint8_t if_so,
                   std::uint8_t if_not) {
  return BPF_JUMP(BPF_JMP | comparison | BPF_K, value, if_so, if_not);
}

std::size_t offset_of_argument(int index) {
  return offsetof(seccomp_data, args) + index * sizeof(std::uint64_t);
}

/// Instructions that allow a call which takes the shortcut, or else run on past their end.
std::vector<sock_filter> shortcut_of(long number) {
  if (number != SYS_newfstatat && number != SYS_openat) return {};
  const std::uint32_t barred_flags = number == SYS_openat ? writing_flags : 0;
  return {load(offset_of_argument(0)),
          branch(BPF_JEQ, static_cast<std::uint32_t>(shortcut_descriptor), 0, 3),
          load(offset_of_argument(2)), branch(BPF_JSET, barred_flags, 1, 0), allow};
}

/// Instructions that stop, or else run on past their end.
std::vector<sock_filter> condition_of(const Trap& trap) {
  const std::size_t low = offset_of_argument(trap.argument);
  const std::size_t high = low + sizeof(std::uint32_t);
  switch (trap.when) {
    case Trap::When::not_null:
      return {load(low), branch(BPF_JEQ, 0, 0, 2), load(high), branch(BPF_JEQ, 0, 1, 0), stop};
    case Trap::When::lacks_bits:
      return {load(low), branch(BPF_JSET, trap.value, 1, 0), stop};
    case Trap::When::equals:
      return {load(low), branch(BPF_JEQ, trap.value, 0, 1), stop};
    default:
      return {stop};
  }
}

}  // namespace

std::vector<sock_filter> compile_filter(std::span<const Trap> traps) {
  const sock_filter load_number = load(offsetof(seccomp_data, nr));
  // A 32-bit program numbers its calls in another way.
  std::vector<sock_filter> filter = {load(offsetof(seccomp_data, arch)),
                                     branch(BPF_JEQ, AUDIT_ARCH_X86_64, 1, 0),
                                     BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
                                     load_number,
                                     branch(BPF_JGT, last_known_call, 0, 1),
                                     stop};
  for (const Trap& trap : traps) {
    std::vector<sock_filter> body = shortcut_of(trap.number);
    std::ranges::copy(condition_of(trap), std::back_inserter(body));
    if (trap.when != Trap::When::always) body.push_back(load_number);
    filter.push_back(branch(BPF_JEQ, trap.number, 0, body.size()));
    filter.insert(filter.end(), body.begin(), body.end());
  }
  filter.push_back(allow);
  return filter;
}

int install_filter(const std::vector<sock_filter>& filter) {
  const sock_fprog program{static_cast<unsigned short>(filter.size()),
                           const_cast<sock_filter*>(filter.data())};
  const auto install = [&](unsigned flags) {
    return syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program) == 0;
  };
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0) return errno;
  // Without the flag, which gVisor lacks, Linux before 5.16 slows a filtered process against
  // Spectre.
  return install(SECCOMP_FILTER_FLAG_SPEC_ALLOW) || install(0) ? 0 : errno;
}

}  // namespace memprof::sandbox

#include "sandbox/system_call.hpp"

#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <array>
#include <climits>
#include <cstring>

#include "sandbox/overlay.hpp"

namespace memprof::sandbox {
namespace {

constexpr std::array argument_registers = {&user_regs_struct::rdi, &user_regs_struct::rsi,
                                           &user_regs_struct::rdx, &user_regs_struct::r10,
                                           &user_regs_struct::r8,  &user_regs_struct::r9};
constexpr std::uint64_t no_call = -1;
constexpr int syscall_instruction_bytes = 2;
/// link(2) takes two paths.
constexpr std::size_t spare_bytes = 2 * PATH_MAX;
/// It divides a page, so a piece is either readable or not.
constexpr std::size_t path_piece_bytes = 256;

[[noreturn]] void refuse_unreadable() {
  if (errno != EPERM) throw CallError{EFAULT};
  throw CallError{EPERM,
                  "refused the file calls of a process whose memory cannot be read, as after "
                  "prctl(PR_SET_DUMPABLE, 0)"};
}

}  // namespace

std::uint64_t SystemCall::argument(int index) const { return asked_.*argument_registers.at(index); }

void SystemCall::set_argument(int index, std::uint64_t value) {
  made_.*argument_registers.at(index) = value;
}

std::string SystemCall::proc_path(const std::string& name) const {
  return "/proc/" + std::to_string(thread_) + '/' + name;
}

std::string SystemCall::read_bytes(std::uint64_t address, std::size_t size) const {
  std::string bytes(size, '\0');
  const iovec ours{bytes.data(), size};
  const iovec theirs{reinterpret_cast<void*>(address), size};
  errno = 0;
  if (process_vm_readv(thread_, &ours, 1, &theirs, 1, 0) != std::ssize(bytes)) refuse_unreadable();
  return bytes;
}

std::string SystemCall::read_path(std::uint64_t address) const {
  std::string path;
  while (path.size() < PATH_MAX) {
    const std::uint64_t next = address + path.size();
    const std::string piece = read_bytes(next, path_piece_bytes - next % path_piece_bytes);
    const std::size_t end = piece.find('\0');
    path.append(piece, 0, end);
    if (end != std::string::npos) return path;
  }
  throw CallError{ENAMETOOLONG};
}

void SystemCall::write_bytes(std::uint64_t address, std::string_view bytes) const {
  const iovec ours{const_cast<char*>(bytes.data()), bytes.size()};
  const iovec theirs{reinterpret_cast<void*>(address), bytes.size()};
  errno = 0;
  if (process_vm_writev(thread_, &ours, 1, &theirs, 1, 0) != std::ssize(bytes)) refuse_unreadable();
}

bool SystemCall::start(std::uint64_t spare_memory) {
  if (answer_) {
    made_ = asked_;
    made_.orig_rax = no_call;
    made_.rax = *answer_;
  } else if (!buffers_.empty() && spare_memory == 0) {
    // The room below the stack would not do: Go's stacks are small, and lie side by side.
    maps_memory_ = true;
    set_number(SYS_mmap);
    int index = 0;
    for (const long value : std::array<long, 6>{0, spare_bytes, PROT_READ | PROT_WRITE,
                                                MAP_PRIVATE | MAP_ANONYMOUS, -1, 0})
      set_argument(index++, value);
  } else {
    for (const auto& [index, bytes] : buffers_) {
      if (bytes.size() >= PATH_MAX) throw CallError{ENAMETOOLONG};
      write_bytes(spare_memory, {bytes.c_str(), bytes.size() + 1});
      set_argument(index, spare_memory);
      spare_memory += PATH_MAX;
    }
  }
  const bool is_changed = std::memcmp(&made_, &asked_, sizeof made_) != 0;
  if (is_changed) ptrace(PTRACE_SETREGS, thread_, nullptr, &made_);
  return !answer_ && (is_changed || on_return_);
}

// A program expects its registers back, and the kernel restarts an interrupted call from them.
void SystemCall::finish(std::uint64_t& spare_memory) {
  ptrace(PTRACE_GETREGS, thread_, nullptr, &made_);
  const auto result = static_cast<long>(made_.rax);
  user_regs_struct registers = asked_;
  registers.rax = result;
  if (maps_memory_ && result > 0) {
    spare_memory = result;
    registers.rax = asked_.orig_rax;
    registers.rip -= syscall_instruction_bytes;
  } else if (on_return_ && result >= 0) {
    try {
      registers.rax = on_return_(result);
    } catch (const CallError& failure) {
      registers.rax = -failure.error;
    }
  }
  ptrace(PTRACE_SETREGS, thread_, nullptr, &registers);
}

}  // namespace memprof::sandbox

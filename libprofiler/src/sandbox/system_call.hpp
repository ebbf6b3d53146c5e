// A system call of a traced thread, stopped before the kernel has begun it. For x86-64.
#pragma once

#include <sys/types.h>
#include <sys/user.h>

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>

namespace memprof::sandbox {

/// Unless it is told otherwise, the call goes ahead as it is. Reading or writing the thread's
/// memory throws CallError.
class SystemCall {
 public:
  /// Takes the kernel's result, and gives the program's.
  using OnReturn = std::function<long(long)>;

  SystemCall(pid_t thread, const user_regs_struct& registers)
      : thread_(thread), asked_(registers), made_(registers) {}

  pid_t thread() const { return thread_; }
  long number() const { return static_cast<long>(asked_.orig_rax); }
  std::uint64_t argument(int index) const;
  int integer(int index) const { return static_cast<int>(argument(index)); }
  /// As "/proc/123/fd/4", for `name` "fd/4".
  std::string proc_path(const std::string& name) const;

  std::string read_bytes(std::uint64_t address, std::size_t size) const;
  std::string read_path(std::uint64_t address) const;
  void write_bytes(std::uint64_t address, std::string_view bytes) const;

  /// The kernel is not asked. An error is -errno.
  void answer(long result) { answer_ = result; }
  void set_number(long number) { made_.orig_rax = number; }
  void set_argument(int index, std::uint64_t value);
  /// Makes the argument point to these bytes, and a zero after them.
  void point_to(int index, std::string bytes) { buffers_[index] = std::move(bytes); }
  void on_return(OnReturn function) { on_return_ = std::move(function); }

  /// Gives the stopped thread its orders. `spare_memory` is the thread's own, or 0 until it has
  /// some. If this returns true, the thread must stop again as the call returns, for `finish`.
  bool start(std::uint64_t spare_memory);
  void finish(std::uint64_t& spare_memory);

 private:
  pid_t thread_;
  user_regs_struct asked_;
  user_regs_struct made_;
  std::map<int, std::string> buffers_;
  std::optional<long> answer_;
  OnReturn on_return_;
  bool maps_memory_ = false;
};

}  // namespace memprof::sandbox

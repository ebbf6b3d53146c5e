#include "sandbox/sandbox.hpp"

#include <fmt/format.h>
#include <linux/ioctl.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>

#include "base/text.hpp"
#include "memprof/error.hpp"

namespace memprof::sandbox {
namespace {

namespace fs = std::filesystem;

/// A call that could write past the scratch layer, and fails with `error` instead.
struct Forbidden {
  Trap trap;
  const char* name;
  int error = EPERM;
};

constexpr Trap ioctl_of(std::uint32_t request) {
  return {SYS_ioctl, Trap::When::equals, 1, request};
}

// The numbers are those that the oldest C library which memprof is built for lacks.
constexpr auto forbidden_calls = std::to_array<Forbidden>({
    {{425}, "io_uring", ENOSYS},
    {{437}, "openat2", ENOSYS},
    {{SYS_open_by_handle_at}, "open_by_handle_at"},
    {{SYS_mount}, "mount"},
    {{SYS_umount2}, "umount"},
    {{428}, "open_tree"},
    {{429}, "move_mount"},
    {{430}, "fsopen"},
    {{433}, "fspick"},
    {{442}, "mount_setattr"},
    {{SYS_chroot}, "chroot"},
    {{SYS_pivot_root}, "pivot_root"},
    {{SYS_setns}, "setns"},
    {{SYS_acct}, "acct"},
    {{SYS_swapon}, "swapon"},
    {ioctl_of(_IOW('f', 2, long)), "FS_IOC_SETFLAGS"},
    {ioctl_of(_IOW('X', 32, char[28])), "FS_IOC_FSSETXATTR"},
    {ioctl_of(_IOW('f', 133, char[128])), "FS_IOC_ENABLE_VERITY"},
});

constexpr long trace_options = PTRACE_O_EXITKILL | PTRACE_O_TRACESECCOMP | PTRACE_O_TRACESYSGOOD |
                               PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_TRACECLONE |
                               PTRACE_O_TRACEEXEC;
/// What PTRACE_O_TRACESYSGOOD gives as a call returns.
constexpr int return_signal = SIGTRAP | 0x80;

/// What the program's first process tells the tracer, before it waits to be traced.
struct Hello {
  pid_t pid = 0;
  int error = 0;
};

std::vector<sock_filter> whole_filter() {
  std::vector<Trap> traps = FileCalls::traps();
  std::ranges::copy(NetworkCalls::traps(), std::back_inserter(traps));
  for (const Forbidden& call : forbidden_calls) traps.push_back(call.trap);
  return compile_filter(traps);
}

fs::path place_in_ram(const fs::path& otherwise) {
  return access("/dev/shm", W_OK) == 0 ? "/dev/shm" : otherwise.parent_path();
}

FileView view_of(const Policy& policy, const fs::path& scratch, const fs::path& shared_memory) {
  std::vector<std::string> open_paths;
  for (const fs::path& path : policy.open_paths) {
    const fs::path whole = fs::weakly_canonical(fs::absolute(path));
    open_paths.push_back(whole.has_filename() ? whole : whole.parent_path());
  }
  FileView view(fs::canonical(scratch), fs::canonical(shared_memory),
                fs::canonical(policy.own_folder), open_paths);
  // So that the listings of the folders that hold these are ours, and leave them out.
  for (const fs::path& ours : {scratch, shared_memory, policy.own_folder})
    fs::create_directories(view.scratch_path(fs::canonical(ours).parent_path()));
  return view;
}

std::shared_ptr<Marks> share_marks(const fs::path& path) {
  write_file(path, std::string(sizeof(Marks), '\0'));
  const Descriptor file(open(path.c_str(), O_RDWR | O_CLOEXEC));
  void* memory = mmap(nullptr, sizeof(Marks), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (memory == MAP_FAILED)
    throw RunError(fmt::format("cannot map {}: {}", path.string(), std::strerror(errno)));
  setenv(marks_variable, path.c_str(), 1);
  return {static_cast<Marks*>(memory), [](Marks* marks) { munmap(marks, sizeof *marks); }};
}

/// The kernel would write it among the user's files, with no call of the program's.
void forbid_core_dump(pid_t thread) {
  rlimit limit{};
  if (prlimit(thread, RLIMIT_CORE, nullptr, &limit) != 0 || limit.rlim_cur == 0) return;
  limit.rlim_cur = 0;
  prlimit(thread, RLIMIT_CORE, &limit, nullptr);
}

}  // namespace

Sandbox::Sandbox(const Policy& policy, const fs::path& scratch)
    : on_refusal_(policy.on_refusal),
      shared_memory_("memprof-", place_in_ram(scratch)),
      marks_(share_marks(policy.own_folder / "marks")),
      overlay_(view_of(policy, scratch, shared_memory_.path()), *marks_),
      files_(overlay_),
      network_(overlay_, policy.open_network, policy.open_port) {}

Sandbox::~Sandbox() { join(); }

void Sandbox::join() {
  if (tracer_.joinable()) tracer_.join();
}

std::optional<Exit> Sandbox::exit() const {
  const std::optional<int> status = status_;
  return status ? std::optional(Exit::of(*status)) : std::nullopt;
}

pid_t Sandbox::spawn(const std::vector<std::string>& command,
                     const std::function<void()>& prepare) {
  const std::vector<sock_filter> filter = whole_filter();
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    throw RunError(fmt::format("cannot start the program: {}", std::strerror(errno)));
  const Descriptor programs_end(ends[1]);
  // Else each stop would raise SIGCHLD.
  struct sigaction quietly{};
  quietly.sa_flags = SA_NOCLDSTOP;
  sigaction(SIGCHLD, &quietly, nullptr);
  tracer_ = std::thread([this, ours = Descriptor(ends[0])] { trace(ours.get()); });

  const pid_t pid = memprof::spawn(command, SIGKILL, [&] {
    const Hello hello{.pid = getpid(), .error = install_filter(filter)};
    bool is_traced = false;
    write_all(ends[1], {reinterpret_cast<const char*>(&hello), sizeof hello});
    if (read(ends[1], &is_traced, sizeof is_traced) <= 0 || !is_traced) _exit(1);
    prepare();
  });
  if (setup_error_ == 0) return pid;
  throw RunError(fmt::format(
      "cannot keep the program's zeros away from your files: ptrace or seccomp is denied here "
      "({}), as under a debugger or with kernel.yama.ptrace_scope at 2. To run it unprotected, add "
      "--allow-writes / --allow-network",
      std::strerror(setup_error_)));
}

void Sandbox::trace(int channel) {
  Hello hello;
  if (read(channel, &hello, sizeof hello) != sizeof hello) return;
  if (hello.error == 0 && ptrace(PTRACE_SEIZE, hello.pid, nullptr, trace_options) != 0)
    hello.error = errno;
  setup_error_ = hello.error;
  forbid_core_dump(hello.pid);
  const bool is_traced = hello.error == 0;
  send(channel, &is_traced, sizeof is_traced, MSG_NOSIGNAL);

  int status = 0;
  while (true) {
    const pid_t thread = TEMP_FAILURE_RETRY(waitpid(-1, &status, __WALL));
    if (thread < 0) return;
    if (WIFSTOPPED(status)) {
      resume(thread, status);
      continue;
    }
    threads_.erase(thread);
    files_.forget(thread);
    if (thread != hello.pid) continue;
    hello.pid = 0;
    status_ = status;
    kill(getpid(), SIGCHLD);
  }
}

void Sandbox::resume(pid_t thread, int status) {
  const int event = status >> 16;
  long signal = WSTOPSIG(status);
  if (event == PTRACE_EVENT_SECCOMP) return begin_call(thread);
  // The process was stopped, as by Ctrl-Z, and stays so until SIGCONT.
  if (event == PTRACE_EVENT_STOP && signal != SIGTRAP) {
    ptrace(PTRACE_LISTEN, thread, nullptr, nullptr);
    return;
  }
  if (event == PTRACE_EVENT_EXEC) {
    unsigned long former = 0;
    ptrace(PTRACE_GETEVENTMSG, thread, nullptr, &former);
    threads_.erase(static_cast<pid_t>(former));
    threads_.erase(thread);
  } else if (signal == return_signal) {
    Thread& state = threads_[thread];
    if (state.call) std::exchange(state.call, nullptr)->finish(state.spare_memory);
  }
  if (event != 0 || signal == return_signal) signal = 0;
  // The program may have raised its limit.
  if (signal != 0) forbid_core_dump(thread);
  ptrace(PTRACE_CONT, thread, nullptr, signal);
}

void Sandbox::begin_call(pid_t thread) {
  user_regs_struct registers{};
  if (ptrace(PTRACE_GETREGS, thread, nullptr, &registers) != 0) return;
  Thread& state = threads_[thread];
  auto call = std::make_unique<SystemCall>(thread, registers);
  std::optional<CallError> failure;
  bool awaits_return = false;
  try {
    handle(*call);
    awaits_return = call->start(state.spare_memory);
  } catch (const CallError& error) {
    failure = error;
  } catch (const fs::filesystem_error& error) {
    failure = {error.code().value(),
               fmt::format("cannot write {}: {}", in_quotes(error.path1().string()),
                           error.code().message())};
  } catch (const std::exception& error) {
    failure = {EIO, error.what()};
  }
  if (failure) {
    tell(failure->reason);
    call->answer(-failure->error);
    call->start(0);
  }
  if (awaits_return) state.call = std::move(call);
  ptrace(state.call ? PTRACE_SYSCALL : PTRACE_CONT, thread, nullptr, nullptr);
}

void Sandbox::handle(SystemCall& call) {
  if (files_.handle(call) || network_.handle(call)) return;
  const auto found = std::ranges::find_if(forbidden_calls, [&](const Forbidden& one) {
    return one.trap.number == call.number() &&
           (one.trap.when == Trap::When::always ||
            one.trap.value == static_cast<std::uint32_t>(call.argument(one.trap.argument)));
  });
  const bool is_known = found != forbidden_calls.end();
  if (is_known && found->error != ENOSYS) {
    throw CallError{
        found->error,
        fmt::format("refused {}, which could write past the scratch layer", found->name)};
  }
  missing_calls_.insert(is_known ? found->name : fmt::format("system call {}", call.number()));
  throw CallError{ENOSYS};
}

void Sandbox::tell(const std::string& reason) {
  if (!reason.empty() && told_.insert(reason).second && on_refusal_) on_refusal_(reason);
}

}  // namespace memprof::sandbox

#include "base/os/process.hpp"

#include <fmt/format.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <cstring>
#include <thread>

#include "base/os/spawn.hpp"
#include "base/text.hpp"
#include "memprof/error.hpp"

namespace memprof {
namespace {

constexpr std::size_t kept_error_bytes = 600;

struct Ends {
  Descriptor parent;
  Descriptor child;
};

// Sockets rather than pipes, so that writing to a dead child raises no SIGPIPE in our host.
Ends make_ends() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw RunError(fmt::format("cannot start a worker: {}", std::strerror(errno)));
  }
  return {.parent = Descriptor(ends[0]), .child = Descriptor(ends[1])};
}

/// Appends what has arrived, and closes `from` at its end. False when nothing came.
bool receive(Descriptor& from, std::string& to) {
  if (!from) return false;
  std::array<char, 65536> buffer{};
  const ssize_t count = recv(from.get(), buffer.data(), buffer.size(), MSG_DONTWAIT);
  if (count > 0) to.append(buffer.data(), count);
  if (count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR)) from = Descriptor();
  return count > 0;
}

}  // namespace

Process::Process(const std::vector<std::string>& command, Ending ending) : ending_(ending) {
  Ends channel = make_ends();
  Ends errors = make_ends();
  pid_ = spawn(command, ending == Ending::kill ? SIGKILL : SIGTERM, [&] {
    setsid();
    std::signal(SIGXFSZ, SIG_IGN);
    dup2(channel.child.get(), STDIN_FILENO);
    dup2(channel.child.get(), STDOUT_FILENO);
    dup2(errors.child.get(), STDERR_FILENO);
  });
  channel_ = std::move(channel.parent);
  errors_ = std::move(errors.parent);
}

Process::~Process() { reap(); }

bool Process::exits_within(std::chrono::milliseconds time) const {
  constexpr std::chrono::milliseconds pause{10};
  for (; time.count() > 0; time -= pause) {
    siginfo_t info{};
    if (waitid(P_PID, pid_, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid != 0)
      return true;
    std::this_thread::sleep_for(pause);
  }
  return false;
}

void Process::reap() {
  if (pid_ <= 0) return;
  if (ending_ == Ending::graceful) {
    if (channel_) shutdown(channel_.get(), SHUT_WR);
    if (!exits_within(std::chrono::seconds(1))) {
      kill(-pid_, SIGTERM);
      exits_within(std::chrono::seconds(10));
    }
  }
  kill(-pid_, SIGKILL);
  while (waitpid(pid_, &status_, 0) < 0 && errno == EINTR) {
  }
  pid_ = -1;
}

bool Process::read_errors() {
  const bool more = receive(errors_, last_errors_);
  last_errors_.erase(0, last_errors_.size() - std::min(last_errors_.size(), kept_error_bytes));
  return more;
}

void Process::exchange(int timeout_ms) {
  const short events = unsent_.empty() ? POLLIN : POLLIN | POLLOUT;
  std::array<pollfd, 2> watched = {
      {{.fd = channel_.get(), .events = events}, {.fd = errors_.get(), .events = POLLIN}}};
  if (poll(watched.data(), watched.size(), timeout_ms) <= 0) return;
  if (!unsent_.empty()) {
    const ssize_t sent =
        ::send(channel_.get(), unsent_.data(), unsent_.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
    if (sent > 0) unsent_.erase(0, sent);
  }
  read_errors();
  receive(channel_, received_);
}

std::optional<std::string> Process::read_line(std::chrono::milliseconds timeout) {
  if (received_.find('\n') == std::string::npos && channel_) {
    exchange(static_cast<int>(timeout.count()));
  }
  const std::size_t end = received_.find('\n');
  if (end == std::string::npos) return std::nullopt;
  std::string line = received_.substr(0, end);
  received_.erase(0, end + 1);
  return line;
}

std::string Process::finish() {
  // Its output closes a moment before its status is ready, and a kill then would replace that.
  if (pid_ > 0 && ended()) exits_within(std::chrono::seconds(1));
  reap();
  while (read_errors()) {
  }
  std::string how = Exit::of(status_).describe();
  const std::vector<std::string> lines = split_at(trimmed(last_errors_), '\n');
  // A launcher's own last word follows the cause.
  const std::size_t kept = std::min<std::size_t>(lines.size(), ending_ == Ending::graceful ? 3 : 1);
  const std::string last_line = joined(std::span(lines).last(kept), "; ");
  return last_line.empty() ? how : how + ": " + printable(last_line);
}

}  // namespace memprof

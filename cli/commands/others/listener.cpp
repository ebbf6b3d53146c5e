#include "cli/commands/others/listener.hpp"

#include <fmt/format.h>
#include <httplib.h>

#include <csignal>

#include "base/text.hpp"
#include "memprof/error.hpp"

namespace memprof::cli {

constexpr int silent_seconds = 60;

bool names_loopback(const std::string& authority) {
  const std::size_t colon =
      authority.find(':', authority.starts_with('[') ? authority.find(']') : 0);
  const std::string host = authority.substr(0, colon);
  return (host == loopback || host == "localhost" || host == "[::1]") &&
         (colon == std::string::npos ||
          authority.find_first_not_of("0123456789", colon + 1) == std::string::npos);
}

int bind_server(httplib::Server& server, const std::string& address, int port, int backlog,
                const char* flag) {
  int listener = -1;
  // The default would let a second server share the port.
  server.set_socket_options([&](int socket) {
    const int yes = 1;
    setsockopt(listener = socket, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
  });
  const int bound = port == 0                            ? server.bind_to_any_port(address)
                    : server.bind_to_port(address, port) ? port
                                                         : -1;
  if (bound < 0) {
    throw InputError(fmt::format("cannot listen on port {}{}: {}; choose another with {}", port,
                                 address == loopback ? "" : " of " + in_quotes(address),
                                 listener < 0 ? "there is no such address" : std::strerror(errno),
                                 flag));
  }
  // The library's backlog of 5 would make a burst of clients wait for a second.
  listen(listener, backlog);
  // A client that connects and says nothing then waits in the kernel, and holds no thread.
  setsockopt(listener, IPPROTO_TCP, TCP_DEFER_ACCEPT, &silent_seconds, sizeof silent_seconds);
  return bound;
}

Listener::Listener(httplib::Server& server) : server_(server) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &before);
  thread_ = std::thread([this] {
    server_.listen_after_bind();
    ended_ = true;
  });
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

Listener::~Listener() {
  // A server that has not begun to run takes no notice of a stop.
  while (!ended_ && !server_.is_running())
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  server_.stop();
  thread_.join();
}

}  // namespace memprof::cli

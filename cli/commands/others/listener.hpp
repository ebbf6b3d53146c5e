// What memprof's HTTP servers share: `serve`, the exporter of `top`, and the hub's relay of `exec`.
#pragma once

#include <atomic>
#include <string>
#include <thread>

namespace httplib {
class Server;
}

namespace memprof::cli {

inline constexpr const char* loopback = "127.0.0.1";

/// Whether a Host header names this machine's loopback. Any port, since an SSH tunnel may change
/// it.
bool names_loopback(const std::string& authority);

/// Returns the port, which is a free one for 0. Throws InputError, which names `flag`.
int bind_server(httplib::Server& server, const std::string& address, int port, int backlog,
                const char* flag);

/// Runs a server that has been bound, on threads that take no signal, for as long as it lasts.
class Listener {
 public:
  explicit Listener(httplib::Server& server);
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener();

 private:
  httplib::Server& server_;
  std::atomic<bool> ended_ = false;
  std::thread thread_;
};

}  // namespace memprof::cli

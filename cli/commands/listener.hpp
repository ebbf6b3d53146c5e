// What memprof's two HTTP servers share: `serve`, and the exporter of `top`.
#pragma once

#include <string>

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

}  // namespace memprof::cli

// This machine's internet sockets, as /proc/net lists them.
#pragma once

#include <sys/types.h>

#include <optional>
#include <vector>

namespace memprof {

struct Socket {
  int port = 0;
  int peer_port = 0;
  uid_t owner = 0;
  ino_t inode = 0;
};

/// Those that listen on a port for TCP, or else are bound to it for UDP, at any address.
std::vector<Socket> servers_on(int port, bool udp);

/// Whether this user or root, and no other, holds a TCP connection from `client_port` to
/// `server_port`.
bool is_own_connection(int client_port, int server_port);

}  // namespace memprof

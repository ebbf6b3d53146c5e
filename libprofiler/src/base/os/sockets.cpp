#include "base/os/sockets.hpp"

#include <netinet/tcp.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <sstream>
#include <string>

namespace memprof {
namespace {

/// Of "0100007F:1F90".
int port_of(const std::string& address) {
  return std::stoi(address.substr(address.find(':') + 1), nullptr, 16);
}

/// Those on `port` that are in `state`, or in any for 0.
std::vector<Socket> read_sockets(const std::string& protocol, int port, int state) {
  std::vector<Socket> found;
  for (const char* version : {"", "6"}) {
    std::ifstream table("/proc/net/" + protocol + version);
    std::string line;
    std::getline(table, line);
    while (std::getline(table, line)) {
      std::string own, peer, unused;
      int its_state = 0;
      Socket socket;
      if (!(std::istringstream(line) >> unused >> own >> peer >> std::hex >> its_state >>
            std::dec >> unused >> unused >> unused >> socket.owner >> unused >> socket.inode))
        continue;
      // Listeners come first, and a busy machine has a long table.
      if (state == TCP_LISTEN && its_state != state) break;
      socket.port = port_of(own);
      socket.peer_port = port_of(peer);
      if (socket.port == port && (state == 0 || its_state == state)) found.push_back(socket);
    }
  }
  return found;
}

}  // namespace

std::vector<Socket> servers_on(int port, bool udp) {
  return udp ? read_sockets("udp", port, 0) : read_sockets("tcp", port, TCP_LISTEN);
}

bool is_own_connection(int client_port, int server_port) {
  std::vector<Socket> clients = read_sockets("tcp", client_port, 0);
  std::erase_if(clients, [&](const Socket& s) { return s.peer_port != server_port; });
  // A socket that its owner has closed has no inode, and is listed as root's.
  return !clients.empty() && std::ranges::all_of(clients, [](const Socket& client) {
    return client.inode != 0 && (client.owner == geteuid() || client.owner == 0);
  });
}

}  // namespace memprof

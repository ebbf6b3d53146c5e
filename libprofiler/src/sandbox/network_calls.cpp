#include "sandbox/network_calls.hpp"

#include <arpa/inet.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <sys/xattr.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/os/sockets.hpp"
#include "base/text.hpp"
#include "sandbox/file_calls.hpp"

namespace memprof::sandbox {
namespace {

constexpr int dns_port = 53;
constexpr int discard_port = 9;
constexpr std::size_t local_name_offset = offsetof(sockaddr_un, sun_path);

/// The system's daemons that answer for users and hosts, and the GPU driver's.
constexpr std::array system_sockets = {"/run/nscd",           "/run/systemd/resolve",
                                       "/run/systemd/userdb", "/var/lib/sss/pipes",
                                       "/tmp/nvidia-mps",     "/run/nvidia-persistenced"};

template <class Struct>
Struct struct_from(std::string_view bytes) {
  Struct value{};
  bytes.copy(reinterpret_cast<char*>(&value), sizeof value);
  return value;
}

template <class Struct>
std::string bytes_of(const Struct& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string read_address(const SystemCall& call, std::uint64_t pointer, std::uint64_t size) {
  return call.read_bytes(pointer, std::min<std::size_t>(size, sizeof(sockaddr_storage)));
}

int family_of(const std::string& address) { return struct_from<sockaddr>(address).sa_family; }

/// In digits. An IPv4 address is given as that, also where IPv6 carries it.
std::string host_of(const sockaddr* address) {
  std::array<char, NI_MAXHOST> digits{};
  getnameinfo(address, sizeof(sockaddr_in6), digits.data(), digits.size(), nullptr, 0,
              NI_NUMERICHOST);
  const std::string host = digits.data();
  return host.find('.') != std::string::npos ? host.substr(host.rfind(':') + 1)
                                             : host.substr(0, host.find('%'));
}

std::string socket_link(const SystemCall& call) {
  return call.proc_path("fd/" + std::to_string(call.integer(0)));
}

bool is_udp(const SystemCall& call) {
  std::array<char, 32> protocol{};
  getxattr(socket_link(call).c_str(), "system.sockprotoname", protocol.data(), protocol.size() - 1);
  return std::string_view(protocol.data()).starts_with("UDP");
}

std::string discarding_address(int family) {
  if (family == AF_INET6) {
    return bytes_of(sockaddr_in6{
        .sin6_family = AF_INET6, .sin6_port = htons(discard_port), .sin6_addr = in6addr_loopback});
  }
  return bytes_of(sockaddr_in{.sin_family = AF_INET,
                              .sin_port = htons(discard_port),
                              .sin_addr = {htonl(INADDR_LOOPBACK)}});
}

void set_address(SystemCall& call, int index, const std::string& address) {
  call.point_to(index, address);
  call.set_argument(index + 1, address.size());
}

}  // namespace

NetworkCalls::NetworkCalls(Overlay& overlay, bool is_open, int open_port)
    : overlay_(overlay), is_open_(is_open), open_port_(open_port), own_hosts_{"0.0.0.0", "::"} {
  ifaddrs* interfaces = nullptr;
  if (getifaddrs(&interfaces) != 0) return;
  for (const ifaddrs* one = interfaces; one != nullptr; one = one->ifa_next) {
    const int family = one->ifa_addr != nullptr ? one->ifa_addr->sa_family : AF_UNSPEC;
    if (family == AF_INET || family == AF_INET6) own_hosts_.insert(host_of(one->ifa_addr));
  }
  freeifaddrs(interfaces);
}

std::vector<Trap> NetworkCalls::traps() {
  return {{SYS_socket},
          {SYS_bind},
          {SYS_listen},
          {SYS_connect},
          {SYS_sendmsg},
          {SYS_sendmmsg},
          {SYS_sendto, Trap::When::not_null, 4}};
}

bool NetworkCalls::handle(SystemCall& call) {
  switch (call.number()) {
    case SYS_socket: {
      constexpr std::array known = {AF_UNIX, AF_INET, AF_INET6, AF_NETLINK};
      if (!is_open_ && std::ranges::count(known, call.integer(0)) == 0)
        throw CallError{EAFNOSUPPORT};
      return true;
    }
    case SYS_bind:
    case SYS_listen:
      bind(call);
      return true;
    case SYS_connect:
      send_to(call, 1);
      return true;
    case SYS_sendto:
      send_to(call, 4);
      return true;
    case SYS_sendmsg:
    case SYS_sendmmsg:
      send_messages(call, call.number() == SYS_sendmsg ? 1 : call.integer(2));
      return true;
    default:
      return false;
  }
}

void NetworkCalls::bind(SystemCall& call) {
  if (struct stat status{}; stat(socket_link(call).c_str(), &status) == 0)
    own_sockets_.insert(status.st_ino);
  if (call.number() == SYS_listen) return;
  const std::string address = read_address(call, call.argument(1), call.integer(2));
  if (family_of(address) != AF_UNIX || address.size() <= local_name_offset) return;
  const std::string name = address.substr(local_name_offset);
  if (name[0] == '\0') {
    own_names_.insert(name);
    return;
  }
  const Place place =
      resolve_for(call, overlay_.view(), AT_FDCWD, name.substr(0, name.find('\0')), false);
  if (place.exists()) throw CallError{EADDRINUSE};
  set_address(call, 1, local_address(overlay_.create(place)));
}

void NetworkCalls::send_to(SystemCall& call, int index) {
  const std::string address = read_address(call, call.argument(index), call.integer(index + 1));
  if (const auto other = route(call, address)) set_address(call, index, *other);
}

void NetworkCalls::send_messages(SystemCall& call, unsigned count) {
  for (unsigned i = 0; i < std::min<unsigned>(count, UIO_MAXIOV); ++i) {
    const auto message = struct_from<msghdr>(
        call.read_bytes(call.argument(1) + i * sizeof(mmsghdr), sizeof(msghdr)));
    const auto pointer = reinterpret_cast<std::uint64_t>(message.msg_name);
    if (pointer != 0 && route(call, read_address(call, pointer, message.msg_namelen)))
      throw CallError{EPERM};
  }
}

std::optional<std::string> NetworkCalls::route(const SystemCall& call, const std::string& address) {
  const int family = family_of(address);
  if (family == AF_UNIX && address.size() > local_name_offset)
    return route_local(call, address.substr(local_name_offset));
  if (is_open_ || (family != AF_INET && family != AF_INET6)) return std::nullopt;
  return route_internet(call, address);
}

std::optional<std::string> NetworkCalls::route_local(const SystemCall& call,
                                                     const std::string& name) {
  if (name[0] == '\0') {
    if (!is_open_ && !own_names_.contains(name)) throw CallError{ECONNREFUSED};
    return std::nullopt;
  }
  FileView& view = overlay_.view();
  const Place place = resolve_for(call, view, AT_FDCWD, name.substr(0, name.find('\0')), true);
  if (!place.exists()) throw CallError{ENOENT};
  // Another's daemon, such as Docker's or a database, would write for the program.
  const bool is_allowed = is_open_ || place.in_scratch || view.is_open(place.path) ||
                          std::ranges::any_of(system_sockets, [&](const char* folder) {
                            return is_within(place.path, folder);
                          });
  if (!is_allowed) refuse(place.path);
  return place.diverges ? std::optional(local_address(place.real)) : std::nullopt;
}

std::optional<std::string> NetworkCalls::route_internet(const SystemCall& call,
                                                        const std::string& address) {
  // Both families have the port in one place.
  const auto whole = struct_from<sockaddr_in6>(address);
  const int port = ntohs(whole.sin6_port);
  const std::string host = host_of(reinterpret_cast<const sockaddr*>(&whole));
  const bool is_here = host.starts_with("127.") || own_hosts_.contains(host);
  if (port == dns_port || (host == "127.0.0.1" && port == open_port_)) return std::nullopt;

  const bool datagram = is_udp(call);
  const std::vector<Socket> servers = is_here ? servers_on(port, datagram) : std::vector<Socket>();
  const auto is_own = [&](const Socket& server) { return own_sockets_.contains(server.inode); };
  if (!servers.empty() && std::ranges::all_of(servers, is_own)) return std::nullopt;
  // Programs connect such a socket, and send nothing, to learn their own address.
  if (datagram) return discarding_address(whole.sin6_family);
  // A rank may try before the first one listens.
  if (is_here && servers.empty()) throw CallError{ECONNREFUSED};
  refuse((host.find(':') == std::string::npos ? host : '[' + host + ']') + ':' +
         std::to_string(port));
}

std::string NetworkCalls::local_address(const std::string& real_path) {
  std::string path = real_path;
  if (path.size() >= sizeof(sockaddr_un::sun_path)) {
    const std::string parent = parent_of(path);
    Descriptor& folder = folders_[parent];
    if (!folder) folder = Descriptor(open(parent.c_str(), O_PATH | O_CLOEXEC));
    path.replace(0, parent.size(), fmt::format("/proc/{}/fd/{}", getpid(), folder.get()));
  }
  if (path.size() >= sizeof(sockaddr_un::sun_path)) throw CallError{ENAMETOOLONG};
  return bytes_of<sa_family_t>(AF_UNIX) + path + '\0';
}

void NetworkCalls::refuse(const std::string& destination) {
  refused_.insert(destination);
  throw CallError{EACCES, fmt::format("refused a connection to {}, since this run computes "
                                      "zeros; --allow-network lets it through",
                                      printable(destination))};
}

}  // namespace memprof::sandbox

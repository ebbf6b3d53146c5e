// Lets a sandboxed program's processes reach each other, and nothing else.
#pragma once

#include <set>

#include "base/files.hpp"
#include "sandbox/filter.hpp"
#include "sandbox/overlay.hpp"
#include "sandbox/system_call.hpp"

namespace memprof::sandbox {

class NetworkCalls {
 public:
  /// Unless `is_open`, the only server of another's that it reaches is on the loopback's
  /// `open_port`. Names are still looked up.
  NetworkCalls(Overlay& overlay, bool is_open, int open_port);

  static std::vector<Trap> traps();
  /// False if the call is none of those. Throws CallError.
  bool handle(SystemCall& call);

  /// Where it tried to send something, as "10.0.0.5:443".
  const std::set<std::string>& refused() const { return refused_; }

 private:
  void bind(SystemCall& call);
  /// For a call whose arguments `index` and `index` + 1 are an address and its size.
  void send_to(SystemCall& call, int index);
  void send_messages(SystemCall& call, unsigned count);
  /// The address to use instead, if any.
  std::optional<std::string> route(const SystemCall& call, const std::string& address);
  std::optional<std::string> route_local(const SystemCall& call, const std::string& name);
  std::optional<std::string> route_internet(const SystemCall& call, const std::string& address);
  std::string local_address(const std::string& real_path);
  [[noreturn]] void refuse(const std::string& destination);

  Overlay& overlay_;
  bool is_open_;
  int open_port_;
  /// This machine's, as text.
  std::set<std::string> own_hosts_;
  /// The inodes of the sockets that the program has bound, and their abstract names.
  std::set<ino_t> own_sockets_;
  std::set<std::string> own_names_;
  /// The folders of sockets whose paths are too long for an address.
  std::map<std::string, Descriptor> folders_;
  std::set<std::string> refused_;
};

}  // namespace memprof::sandbox

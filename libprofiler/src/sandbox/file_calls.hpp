// Leads each system call that names a file to the Overlay.
#pragma once

#include "sandbox/filter.hpp"
#include "sandbox/overlay.hpp"
#include "sandbox/system_call.hpp"

namespace memprof::sandbox {

/// Where `path` leads from the folder that is open as `folder`, which may be AT_FDCWD.
Place resolve_for(const SystemCall& call, FileView& view, int folder, const std::string& path,
                  bool follow_last_link);

class FileCalls {
 public:
  explicit FileCalls(Overlay& overlay) : overlay_(overlay), view_(overlay.view()) {}

  static std::vector<Trap> traps();
  /// False if the call is none of those. Throws CallError.
  bool handle(SystemCall& call);
  /// When a thread has ended.
  void forget(pid_t thread);

 private:
  struct Row;
  static std::span<const Row> rows();

  Place place_of(const SystemCall& call, const Row& row, bool second = false);

  void read(SystemCall& call, const Row& row);
  void stat(SystemCall& call, const Row& row);
  void read_link(SystemCall& call, const Row& row);
  void open(SystemCall& call, const Row& row);
  void change(SystemCall& call, const Row& row);
  void create(SystemCall& call, const Row& row);
  void link(SystemCall& call, const Row& row);
  void remove(SystemCall& call, const Row& row);
  void rename(SystemCall& call, const Row& row);
  void get_folder(SystemCall& call, const Row& row);
  void list(SystemCall& call, const Row& row);

  Overlay& overlay_;
  FileView& view_;
  /// The folders that are being listed, by process and descriptor.
  std::map<std::pair<pid_t, int>, std::vector<FolderEntry>> listings_;
};

}  // namespace memprof::sandbox

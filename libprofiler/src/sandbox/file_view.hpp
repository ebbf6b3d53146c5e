// The file system as a sandboxed program sees it: a scratch layer above the user's files.
//
// The program's version of /a/b is the file SCRATCH/a/b. What it has deleted or moved is known only
// here, in memory, so that moving a large checkpoint copies nothing.
#pragma once

#include <sys/stat.h>

#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

namespace memprof::sandbox {

/// What a path leads to.
struct Place {
  /// As the program sees it: absolute, and with no symbolic link.
  std::string path;
  /// Where the kernel has it. Empty if there is nothing.
  std::string real;
  mode_t mode = 0;
  bool in_scratch = false;
  /// Whether the kernel, left to itself, might have come to another place.
  bool diverges = false;
  /// Why the folder that would hold it cannot be reached, or 0.
  int error = 0;
  /// Set if the path ended at one of the thread's descriptors in /proc: that link's mode.
  std::optional<mode_t> descriptor_mode;

  bool exists() const { return !real.empty(); }
  bool is_folder() const { return S_ISDIR(mode); }
};

struct FolderEntry {
  std::string name;
  ino_t inode = 0;
  /// As dirent's d_type.
  unsigned char type = 0;
};

bool is_within(std::string_view path, std::string_view folder);
std::string parent_of(const std::string& path);
/// Empty if it is no link.
std::string link_target(const std::string& path);

class FileView {
 public:
  /// By the program's path: the user's file that was moved there, or "" where one was taken away.
  using Origins = std::map<std::string, std::string>;

  /// `shared_memory` is the scratch layer of /dev/shm, which must be in RAM for CUDA to pin it.
  /// The `open_paths` have no scratch layer. Nor has memprof's `own_folder`, which no listing
  /// shows, so that a program that clears TMPDIR spares it. All are canonical.
  FileView(std::string scratch, std::string shared_memory, std::string own_folder,
           std::vector<std::string> open_paths);

  /// `path` is absolute. `thread` is the one that /proc/self stands for.
  Place resolve(const std::string& path, bool follow_last_link, pid_t thread);
  /// The same for a path that has no link before its last name.
  Place look_up(const std::string& path) const;
  std::vector<FolderEntry> list(const std::string& folder) const;
  bool is_empty(const std::string& folder) const;

  /// The program's name for what the kernel calls `real`.
  std::string path_of(const std::string& real) const;
  std::string scratch_path(const std::string& path) const;
  /// The user's file that shows there unless the scratch layer has one, or "".
  std::string origin_of(const std::string& path) const;
  bool is_open(const std::string& path) const;
  /// Whether the kernel's own listing of that folder would be wrong.
  bool has_changes(const std::string& folder) const;
  const Origins& origins() const { return origins_; }

  /// Nothing of the user's shows at `path`, or beneath it, from now on.
  void hide(const std::string& path);
  /// What of the user's showed at `from` and beneath it shows at `to` instead.
  void move(const std::string& from, const std::string& to);
  /// To be called when a folder has been removed or renamed.
  void forget_folders() { folders_.clear(); }

 private:
  bool is_scratch_root(const std::string& path) const;
  Origins take_origins(const std::string& path);

  std::string scratch_;
  std::string shared_memory_;
  std::string own_folder_;
  std::vector<std::string> open_paths_;
  Origins origins_;
  /// Those of origins_ that are moves, from the user's file to the program's path.
  std::map<std::string, std::string> destinations_;
  /// The paths that are known to be folders, and whether each diverges.
  std::unordered_map<std::string, bool> folders_;
};

}  // namespace memprof::sandbox

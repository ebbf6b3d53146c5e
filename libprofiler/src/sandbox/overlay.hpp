// Makes a sandboxed program's changes to files in the scratch layer.
#pragma once

#include <set>

#include "sandbox/file_view.hpp"
#include "sandbox/shortcut.hpp"

namespace memprof::sandbox {

/// Fails the program's call with `error`. A `reason` is told to the user too.
struct CallError {
  int error = 0;
  std::string reason;
};

/// Each change fails as it would have on the user's files, by throwing CallError. Those that return
/// a path leave the last step to the program's own call, which is to be made on that path.
class Overlay {
 public:
  Overlay(FileView view, Marks& marks) : view_(std::move(view)), marks_(marks) {}

  FileView& view() { return view_; }

  /// For open(2), with its flags.
  std::string open_for_writing(const Place& place, int flags);
  /// For a change of size, mode, owner, times or attributes.
  std::string change(const Place& place);
  /// For anything new.
  std::string create(const Place& place) { return create(place, false); }
  /// For a symbolic link whose text is `target`, and which leads to `pointee`.
  std::string create_link(const Place& place, const std::string& target, const Place& pointee);
  /// The old path of link(2), whose new one is `to`.
  std::string link_source(const Place& from, const Place& to);

  void remove(const Place& place, bool as_folder);
  /// With renameat2's flags.
  void rename(const Place& from, const Place& to, unsigned flags);

  /// Once the program has ended: the hub's cache gets its client's notes of what it downloaded.
  void deliver_notes();
  /// Whether the user's files lack something of the scratch layer's file at `path`.
  bool withholds(const std::string& path) const;

 private:
  /// Whether changes to it are made among the user's files.
  bool is_direct(const Place& place) const;
  void check_parent(const Place& place) const;
  /// `is_for_cache` makes it among the user's files, where that is possible.
  std::string create(const Place& place, bool is_for_cache);
  /// Of the user's file at `path`, if there is one.
  void mark(const std::string& path);
  /// To be called before each change to `path` in the scratch layer. Makes its folder there, and
  /// returns its place.
  std::string make_room(const std::string& path);
  std::string copy_up(const Place& place, bool with_contents);
  void rename_in_scratch(const Place& from, const Place& to);
  /// Into an open path or out of one, which is as between two disks.
  void move_across(const Place& from, const Place& to);
  void deliver(const std::string& path);
  void take_away(const Place& place);
  void forget_folder(const Place& place);

  FileView view_;
  Marks& marks_;
  /// The files of the shared caches that the program is filling.
  std::set<std::string> cache_files_;
  /// All that it has added to those caches, which is its own to remove.
  std::set<std::string> added_;
  /// The folders of the repositories that it has downloaded from.
  std::set<std::string> repositories_;
  /// The user's folders whose mode is now that of their twins in the scratch layer.
  std::set<std::string> changed_folders_;
  std::set<std::string> delivered_;
};

}  // namespace memprof::sandbox

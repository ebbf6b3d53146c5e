#include "sandbox/file_view.hpp"

#include <dirent.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <memory>

namespace memprof::sandbox {
namespace {

/// Linux's MAXSYMLINKS.
constexpr int most_links = 40;

/// `path`, with the longest of its prefixes that is a key replaced by that key's value.
std::optional<std::string> replace_prefix(const std::map<std::string, std::string>& prefixes,
                                          const std::string& path) {
  if (prefixes.empty()) return std::nullopt;
  for (std::size_t end = path.size(); end > 0 && end != std::string::npos;
       end = path.rfind('/', end - 1)) {
    const auto found = prefixes.find(path.substr(0, end));
    if (found == prefixes.end()) continue;
    return found->second.empty() ? "" : found->second + path.substr(end);
  }
  return std::nullopt;
}

/// The keys that lie beneath `folder`. '0' follows '/' in ASCII.
auto beneath(auto& paths, const std::string& folder) {
  const std::string stem = folder == "/" ? "" : folder;
  return std::ranges::subrange(paths.lower_bound(stem + '/'), paths.lower_bound(stem + '0'));
}

void add_entries(const std::string& folder, std::map<std::string, FolderEntry>& entries) {
  const std::unique_ptr<DIR, int (*)(DIR*)> stream(opendir(folder.c_str()), closedir);
  while (const dirent* entry = stream ? readdir(stream.get()) : nullptr)
    entries[entry->d_name] = {entry->d_name, entry->d_ino, entry->d_type};
}

/// As /proc/PID/fd shows a pipe, a socket, or a file that has no name any more.
bool names_no_file(const std::string& target) {
  return target.starts_with('/') ? target.ends_with(" (deleted)")
                                 : target.find(':') != std::string::npos;
}

}  // namespace

bool is_within(std::string_view path, std::string_view folder) {
  return path.starts_with(folder) &&
         (path.size() == folder.size() || path[folder.size()] == '/' || folder == "/");
}

std::string parent_of(const std::string& path) {
  return path.substr(0, std::max<std::size_t>(1, path.rfind('/')));
}

std::string link_target(const std::string& path) {
  std::array<char, PATH_MAX> target{};
  const ssize_t size = readlink(path.c_str(), target.data(), target.size());
  return {target.data(), static_cast<std::size_t>(std::max<ssize_t>(size, 0))};
}

FileView::FileView(std::string scratch, std::string shared_memory, std::string own_folder,
                   std::vector<std::string> open_paths)
    : scratch_(std::move(scratch)),
      shared_memory_(std::move(shared_memory)),
      own_folder_(std::move(own_folder)),
      open_paths_(std::move(open_paths)) {
  open_paths_.push_back(own_folder_);
}

Place FileView::resolve(const std::string& path, bool follow_last_link, pid_t thread) {
  std::string reached = is_within(path, own_folder_) ? own_folder_ : "";
  std::string rest = path.substr(reached.size());
  bool diverges = false;
  std::optional<mode_t> descriptor_mode;
  const auto ending_at = [&](Place place, int error) {
    place.diverges |= diverges;
    place.descriptor_mode = descriptor_mode;
    return error == 0 ? place
                      : Place{.path = place.path, .diverges = place.diverges, .error = error};
  };
  const auto own_process = [&] { return "/proc/" + std::to_string(thread); };
  int links = 0;
  for (std::size_t start = 0; start < rest.size();) {
    const std::size_t end = std::min(rest.find('/', start), rest.size());
    const std::string_view name = std::string_view(rest).substr(start, end - start);
    const bool is_last = end == rest.size();
    const bool follows = !is_last || follow_last_link;
    start = end + 1;
    if (name == ".." && !reached.empty()) reached.erase(reached.rfind('/'));
    if (name.empty() || name == "." || name == "..") continue;

    const std::size_t parent_size = reached.size();
    reached.append("/").append(name);
    if (follows && (reached == "/proc/self" || reached == "/proc/thread-self"))
      reached = own_process();
    // A program comes by such a path through /proc/self/maps, or as a script's own name.
    if (is_scratch_root(reached)) {
      reached.clear();
      diverges = true;
      continue;
    }
    if (const auto known = folders_.find(reached); known != folders_.end() && !is_last) {
      diverges |= known->second;
      continue;
    }

    const Place place = look_up(reached);
    const bool in_proc = is_within(reached, "/proc");
    diverges |= place.diverges;
    if (S_ISLNK(place.mode) && follows) {
      std::string target = link_target(place.real);
      if (target.empty() || ++links > most_links) return ending_at(place, ELOOP);
      if (is_last && parent_of(reached) == own_process() + "/fd") descriptor_mode = place.mode;
      if (in_proc && names_no_file(target)) return ending_at(place, is_last ? 0 : ENOENT);
      if (in_proc && target.starts_with('/')) {
        target = path_of(target);
        diverges = true;
      }
      reached.resize(target.starts_with('/') ? 0 : parent_size);
      rest.replace(0, end, target);
      start = 0;
    } else if (is_last || place.error != 0) {
      return ending_at(place, place.error);
    } else if (!place.is_folder()) {
      return ending_at(place, place.exists() ? ENOTDIR : ENOENT);
    } else if (!in_proc) {
      folders_.emplace(reached, place.diverges);
    }
  }
  return ending_at(look_up(reached.empty() ? "/" : reached), 0);
}

Place FileView::look_up(const std::string& path) const {
  const std::string origin = origin_of(path);
  Place place{.path = path, .diverges = origin != path};
  struct stat status{};
  if (!origin.empty() && lstat(origin.c_str(), &status) == 0) {
    place.real = origin;
    place.mode = status.st_mode;
  } else if (!origin.empty() && errno != ENOENT && errno != ENOTDIR) {
    place.error = errno;
  }
  const std::string own = scratch_path(path);
  if (is_open(path) || lstat(own.c_str(), &status) != 0) return place;
  // A folder keeps the user's inode, by which `rm -r` and `find` check where they are.
  if (place.is_folder() && S_ISDIR(status.st_mode)) return place;
  return {.path = path, .real = own, .mode = status.st_mode, .in_scratch = true, .diverges = true};
}

std::vector<FolderEntry> FileView::list(const std::string& folder) const {
  std::map<std::string, FolderEntry> entries;
  add_entries(origin_of(folder), entries);
  const auto show = [&](const std::string& path, const std::string& origin) {
    if (parent_of(path) != folder || path == folder) return;
    const std::string name = path.substr(path.rfind('/') + 1);
    entries.erase(name);
    if (struct stat status{}; lstat(origin.c_str(), &status) == 0)
      entries[name] = {name, status.st_ino, static_cast<unsigned char>(IFTODT(status.st_mode))};
  };
  for (const auto& [path, origin] : beneath(origins_, folder)) show(path, origin);
  for (const std::string& path : open_paths_) show(path, path);
  add_entries(scratch_path(folder), entries);
  const std::string stem = folder == "/" ? folder : folder + '/';
  std::vector<FolderEntry> visible;
  for (auto& [name, entry] : entries) {
    if (!is_scratch_root(stem + name) && stem + name != own_folder_)
      visible.push_back(std::move(entry));
  }
  return visible;
}

bool FileView::is_empty(const std::string& folder) const {
  return std::ranges::all_of(list(folder), [](const FolderEntry& entry) {
    return entry.name == "." || entry.name == "..";
  });
}

std::string FileView::path_of(const std::string& real) const {
  for (const std::string* root : {&scratch_, &shared_memory_}) {
    if (is_within(real, *root)) return real == *root ? "/" : real.substr(root->size());
  }
  return is_open(real) ? real : replace_prefix(destinations_, real).value_or(real);
}

std::string FileView::scratch_path(const std::string& path) const {
  return (is_within(path, "/dev/shm") ? shared_memory_ : scratch_) + path;
}

std::string FileView::origin_of(const std::string& path) const {
  return is_open(path) ? path : replace_prefix(origins_, path).value_or(path);
}

bool FileView::is_open(const std::string& path) const {
  return std::ranges::any_of(open_paths_,
                             [&](const std::string& open) { return is_within(path, open); });
}

bool FileView::has_changes(const std::string& folder) const {
  return !is_open(folder) && access(scratch_path(folder).c_str(), F_OK) == 0;
}

bool FileView::is_scratch_root(const std::string& path) const {
  return path == scratch_ || path == shared_memory_;
}

FileView::Origins FileView::take_origins(const std::string& path) {
  Origins taken = {{path, origin_of(path)}};
  const auto below = beneath(origins_, path);
  taken.insert(below.begin(), below.end());
  for (const auto& [place, origin] : taken) {
    if (origins_.erase(place) > 0) destinations_.erase(origin);
  }
  return taken;
}

void FileView::hide(const std::string& path) {
  take_origins(path);
  if (struct stat status{}; lstat(origin_of(path).c_str(), &status) == 0) origins_[path] = "";
}

void FileView::move(const std::string& from, const std::string& to) {
  const Origins moved = take_origins(from);
  hide(from);
  hide(to);
  for (const auto& [path, origin] : moved) {
    const std::string destination = to + path.substr(from.size());
    if (struct stat status{}; lstat(origin.c_str(), &status) == 0) {
      origins_[destination] = origin;
      destinations_[origin] = destination;
    } else if (path != from) {
      origins_[destination] = "";
    }
  }
}

}  // namespace memprof::sandbox

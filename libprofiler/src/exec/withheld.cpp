#include "exec/withheld.hpp"

#include <algorithm>
#include <cstdlib>

namespace memprof::exec {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t most_paths_listed = 10;

/// Programs leave these wherever they go, and nobody reads them.
bool is_litter(const fs::path& path) {
  return path.parent_path().filename() == "__pycache__" || path.filename() == "CACHEDIR.TAG";
}

/// The names under which a person knows some files: the user's own first, and the project's.
class PathList {
 public:
  void add(const std::string& path, bool is_users) {
    const bool in_project = path != project_ && sandbox::is_within(path, project_);
    std::string name = path;
    if (in_project) {
      name = fs::path(path).lexically_relative(project_);
      if (const std::size_t slash = name.find('/'); slash != std::string::npos)
        name.erase(slash + 1);
    } else if (home_ != nullptr && std::string_view(home_).size() > 1 &&
               sandbox::is_within(path, home_)) {
      name.replace(0, std::string_view(home_).size(), "~");
    }
    const int rank = 2 * !in_project + !is_users;
    int& best = ranks_.try_emplace(name, rank).first->second;
    best = std::min(best, rank);
  }

  std::vector<std::string> first() const {
    std::vector<std::string> names;
    for (const auto& [name, rank] : ranks_) names.push_back(name);
    std::ranges::stable_sort(names, {}, [&](const std::string& name) { return ranks_.at(name); });
    names.resize(std::min(names.size(), most_paths_listed));
    return names;
  }

 private:
  std::string project_ = fs::current_path();
  const char* home_ = std::getenv("HOME");
  std::map<std::string, int> ranks_;
};

bool is_there(const std::string& path) {
  std::error_code error;
  return fs::exists(fs::symlink_status(path, error));
}

}  // namespace

Withheld withheld_by(sandbox::Sandbox& sandbox, const fs::path& scratch) {
  const sandbox::FileView& view = sandbox.overlay().view();
  const fs::path root = fs::canonical(scratch);
  Withheld withheld;
  PathList paths;
  bool wrote_in_project = false;
  std::error_code error;
  for (const auto& entry : fs::recursive_directory_iterator(
           root, fs::directory_options::skip_permission_denied, error)) {
    const std::string path = view.path_of(entry.path());
    const fs::file_status status = entry.symlink_status(error);
    if (!(fs::is_regular_file(status) || fs::is_symlink(status)) || is_litter(path) ||
        sandbox.overlay().is_delivered(path))
      continue;
    ++withheld.files_written;
    paths.add(path, is_there(path));
    wrote_in_project |= sandbox::is_within(path, fs::current_path().string());
  }
  for (const auto& [path, origin] : view.origins()) {
    if (!is_there(path) || is_litter(path) || is_there(view.scratch_path(path))) continue;
    ++withheld.paths_removed;
    paths.add(path, true);
  }
  withheld.paths = paths.first();
  if (withheld.files_written > 0)
    withheld.folder = wrote_in_project ? view.scratch_path(fs::current_path()) : root.string();
  withheld.destinations.assign(sandbox.refused_addresses().begin(),
                               sandbox.refused_addresses().end());
  return withheld;
}

}  // namespace memprof::exec

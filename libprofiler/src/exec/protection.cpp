#include "exec/protection.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>

#include "base/os/installation.hpp"
#include "base/os/preload.hpp"
#include "base/text.hpp"
#include "exec/settings.hpp"

namespace memprof::exec {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t most_paths_listed = 10;
/// Enough to tell caches apart, as in "~/.cache/huggingface/datasets/".
constexpr int folders_shown_elsewhere = 4;

/// Programs leave these wherever they go, and nobody reads them.
bool is_litter(const fs::path& path) {
  return path.parent_path().filename() == "__pycache__" || path.filename() == "CACHEDIR.TAG" ||
         path.filename().string().starts_with("vllm_dist_");
}

/// As "a/b/" for two of "a/b/c/d". A shorter path stays whole.
std::string outer_folders(const std::string& path, int count) {
  for (std::size_t i = 0; i < path.size(); ++i) {
    if (path[i] == '/' && --count == 0) return path.substr(0, i + 1);
  }
  return path;
}

/// The names under which a person knows some files: the user's own first, and the project's.
class PathList {
 public:
  void add(const std::string& path, bool is_users) {
    const bool in_project = path != project_ && sandbox::is_within(path, project_);
    std::string name = path;
    if (in_project) {
      name = fs::path(path).lexically_relative(project_);
    } else if (home_ != nullptr && std::string_view(home_).size() > 1 &&
               sandbox::is_within(path, home_)) {
      name.replace(0, std::string_view(home_).size(), "~");
    }
    name = outer_folders(name, in_project ? 1 : folders_shown_elsewhere);
    const int rank = 2 * !in_project + !is_users;
    int& best = ranks_.try_emplace(name, rank).first->second;
    best = std::min(best, rank);
  }

  std::vector<std::string> first() const {
    std::vector<std::string> names;
    names.reserve(ranks_.size());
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

/// Its folder is unset unless `scratch` holds something worth reading.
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
        !sandbox.overlay().withholds(path))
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

sandbox::Policy widened(sandbox::Policy policy, const fs::path& own_folder, const HubRelay* relay) {
  policy.own_folder = own_folder;
  if (const fs::path cache = kernel_cache(""); !cache.empty()) policy.open_paths.push_back(cache);
  policy.open_port = relay != nullptr ? relay->port() : 0;
  return policy;
}

}  // namespace

bool needs_protection(const Program& program, bool is_virtual) {
  const bool allows_all =
      program.policy.open_network && std::ranges::count(program.policy.open_paths, "/") > 0;
  return (is_virtual || program.weights == Weights::synthetic) && !allows_all;
}

Protection::Protection(const Program& program, const fs::path& own_folder)
    : scratch_(std::make_shared<TemporaryFolder>("memprof-scratch-")),
      relay_(program.policy.open_network || !program.start_hub_relay ? nullptr
                                                                     : program.start_hub_relay()),
      sandbox_(widened(program.policy, own_folder, relay_.get()), scratch_->path()) {
  // Last, since it stands in for the C library, and passes no call on to another's stand-in.
  const char* preloaded = std::getenv("LD_PRELOAD");
  setenv("LD_PRELOAD", "libmemprof_shortcut.so", 1);
  if (preloaded != nullptr) prepend_to_list("LD_PRELOAD", preloaded);
  if (!relay_) return;
  keep_trackers_offline();
  lead_hub_clients_to(relay_->port());
}

void Protection::describe(Outcome& outcome) {
  sandbox_.join();
  sandbox_.overlay().deliver_notes();
  Withheld withheld = withheld_by(sandbox_, scratch_->path());
  for (const std::string& repository : relay_ ? relay_->withheld() : std::vector<std::string>())
    withheld.destinations.push_back(repository + " on the hub");
  if (withheld.folder) outcome.scratch = scratch_;
  if (!withheld.paths.empty() || !withheld.destinations.empty()) {
    for (Run& run : outcome.profile.runs) run.withheld = withheld;
  }
  const std::set<std::string>& missing = sandbox_.missing_calls();
  if (outcome.exit.succeeded() || missing.empty()) return;
  outcome.profile.notes.push_back(
      fmt::format("The program was refused {}, which could write past the scratch layer. Most "
                  "programs then take another way.",
                  joined(std::vector(missing.begin(), missing.end()))));
}

}  // namespace memprof::exec

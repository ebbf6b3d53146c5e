// The folder of profiles behind the server.
#pragma once

#include <filesystem>

#include "base/json.hpp"
#include "memprof/profile.hpp"

namespace memprof::serve {

class Store {
 public:
  /// Creates the folder. Throws InputError.
  explicit Store(const std::filesystem::path& folder);

  /// Sorts by time, and is unlike any other.
  static std::string new_id();

  /// Throws RunError.
  void save(const std::string& id, const Profile& profile) const;
  /// Unset if there is none. Throws InputError if it is damaged.
  std::optional<Profile> load(const std::string& id) const;
  /// Newest first.
  OrderedJson list() const;

  /// For a file that lasts as long as a run does, and is not listed.
  std::filesystem::path scratch_path(const std::string& id) const {
    return folder_ / ("." + id + ".config");
  }

 private:
  std::filesystem::path folder_;
};

}  // namespace memprof::serve

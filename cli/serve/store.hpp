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

 private:
  std::filesystem::path folder_;
};

}  // namespace memprof::serve

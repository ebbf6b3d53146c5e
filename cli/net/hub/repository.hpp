// A model on the Hugging Face Hub, fetched into the standard cache.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "cli/net/http.hpp"
#include "cli/net/hub/environment.hpp"
#include "models/formats/hub_cache.hpp"

namespace memprof::hub {

struct Address {
  std::string id;
  std::string revision = "main";
};

/// Of ORG/REPO, or of a model's page on the hub.
std::optional<Address> read_address(const std::string& text);

/// Throws InputError for a model that is missing or gated, and RunError when the hub is at fault.
class Repository {
 public:
  Repository(std::string id, std::string revision);

  /// Returns the folder that holds config.json, and fixes the commit. When the hub does not answer,
  /// the cached copy serves, with a notice.
  std::filesystem::path fetch_config();
  /// Adds the safetensors to that folder.
  void fetch_weights();

 private:
  struct RemoteFile {
    std::string commit;
    std::string etag;
    std::int64_t bytes = 0;
  };

  std::string url_of(const std::string& name) const;
  bool is_cached(const std::string& name) const;
  /// Unset when the repository has no such file.
  std::optional<RemoteFile> look_up(const std::string& name) const;
  /// False when the repository has no such file.
  bool fetch(const std::string& name);
  [[noreturn]] void refuse(const net::Response& response) const;

  std::string id_;
  std::string revision_;
  HubEnvironment environment_;
  Cache cache_;
  net::Http http_;
  /// Empty until it is known.
  std::string commit_;
};

}  // namespace memprof::hub

// A model on the Hugging Face Hub, fetched into the standard cache.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "cli/net/http.hpp"
#include "cli/net/hub/environment.hpp"
#include "memprof/error.hpp"
#include "memprof/job.hpp"
#include "models/formats/hub_cache.hpp"

namespace memprof::hub {

struct Address {
  std::string id;
  std::string revision = "main";
};

/// Of ORG/REPO, or of a model's page on the hub.
std::optional<Address> read_address(const std::string& text);

struct GgufAddress {
  Address repository;
  /// As Q4_K_M, or a file's name. Empty when none was given.
  std::string quant;
};

/// The same with an optional :QUANT, or the page of a GGUF file.
std::optional<GgufAddress> read_gguf_address(const std::string& text);

/// For a Request. Without remote files, the name is a path in the cache.
struct GgufModel {
  std::string name;
  std::vector<RemoteGguf> remote_files;
  /// The path of such a model's projector, if the cache has one.
  std::string projector;
};

/// The hub is out of reach for now, which a cached copy makes up for.
class HubUnavailable : public RunError {
 public:
  using RunError::RunError;
};

/// For whom a model is fetched. Another user of the machine gets only what the hub shows to anyone:
/// the token is not theirs, and nor is what it put in the cache.
enum class Asker : std::uint8_t { owner, another_user };

/// Throws InputError for a model that is missing or gated, and RunError when the hub is at fault.
class Repository {
 public:
  Repository(std::string id, std::string revision, Asker asker = Asker::owner);

  /// Returns the folder that holds config.json, and fixes the commit. When the hub does not answer,
  /// the cached copy serves, with a notice.
  std::filesystem::path fetch_config();
  /// Adds the safetensors to that folder.
  void fetch_weights();
  /// Reads the headers of one GGUF model, and stores nothing. When the hub does not answer, a whole
  /// file in the cache serves, with a notice.
  GgufModel find_gguf(const std::string& quant, const RunnerOptions& options);
  /// The same for each of its models. Empty if it has just one, or in offline mode.
  std::vector<std::vector<RemoteGguf>> every_gguf();

  /// Each makes what it finds the request's model.
  void name_config(Request& request) {
    request.model_name = id_;
    request.model = fetch_config();
  }
  void name_gguf(const std::string& quant, Request& request);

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
  [[noreturn]] void unreachable(const net::NetworkError& error) const;

  /// Bytes by name.
  using Sizes = std::map<std::string, std::int64_t>;
  /// Fixes the commit.
  Sizes list_gguf_files();
  /// Up to the byte before `to`.
  std::string read_range(const std::string& name, std::int64_t from, std::int64_t to) const;
  /// Adds each part of the file that starts with `first`.
  void add_headers(const Sizes& files, const std::string& first, const char* role,
                   std::vector<RemoteGguf>& read);
  /// With the companions that llama-server's -hf would fetch for these options.
  std::vector<RemoteGguf> read_gguf_headers(const Sizes& files, const std::string& model,
                                            const RunnerOptions& options);
  std::optional<GgufModel> cached_gguf(const std::string& quant) const;

  std::string id_;
  std::string revision_;
  Asker asker_;
  HubEnvironment environment_;
  Cache cache_;
  net::Http http_;
  /// Empty until it is known.
  std::string commit_;
  /// The bytes of a tokenizer that has been read, which its other files may share.
  std::string vocabulary_;
};

}  // namespace memprof::hub

#include "cli/net/hub/repository.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "base/regex.hpp"
#include "base/text.hpp"
#include "cli/console/interrupt.hpp"
#include "cli/console/output.hpp"
#include "cli/net/hub/download.hpp"
#include "memprof/error.hpp"
#include "models/formats/checkpoint.hpp"
#include "models/formats/source.hpp"

namespace memprof::hub {
namespace {

namespace fs = std::filesystem;

constexpr const char* config_file = "config.json";

/// It will not show the model to this user now, who may have a copy from before.
class AccessRefused : public InputError {
 public:
  using InputError::InputError;
};

bool is_plain_name(const std::string& text) {
  return !text.empty() && text.size() <= 128 && text[0] != '.' &&
         std::ranges::all_of(text, [](unsigned char c) {
           return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.';
         });
}

HubEnvironment environment_for(Asker asker) {
  HubEnvironment environment = read_environment();
  if (asker == Asker::owner) return environment;
  if (environment.offline)
    throw InputError("the hub is off here, and only the user who started memprof reads its cache");
  environment.token.clear();
  return environment;
}

std::string first_header(const net::Response& response, const char* preferred,
                         const char* otherwise) {
  return response.header(response.headers.contains(preferred) ? preferred : otherwise);
}

}  // namespace

std::optional<Address> read_address(const std::string& text) {
  std::string path(trimmed(text));
  const std::size_t length = path.size();
  const std::string hub = net::is_url(path) ? read_environment().endpoint + "/" : "";
  for (const std::string& prefix : std::initializer_list<std::string>{
           hub, "https://", "http://", "www.", "hf://", "huggingface.co/", "hf.co/"}) {
    if (path.starts_with(prefix)) path.erase(0, prefix.size());
  }
  const bool page = path.size() < length;
  if (page) path.erase(std::min(path.find_first_of("?#"), path.size()));
  while (path.ends_with('/')) path.pop_back();
  const std::vector<std::string> parts = split_at(path, '/');
  if (parts.size() < 2 || !is_plain_name(parts[0]) || !is_plain_name(parts[1]) ||
      parts[1].ends_with(".json"))
    return std::nullopt;
  Address address{.id = parts[0] + "/" + parts[1]};
  if (parts.size() == 2) return address;
  // A folder or another file in the repository may be another model.
  const bool whole = parts.size() == 4 ||
                     (parts.size() == 5 && (parts[4] == config_file || parts[4] == "README.md"));
  if (!page || !whole || (parts[2] != "tree" && parts[2] != "blob" && parts[2] != "resolve"))
    return std::nullopt;
  address.revision = std::regex_replace(parts[3], std::regex("%2[Ff]"), "/");
  return address;
}

Repository::Repository(std::string id, std::string revision, Asker asker)
    : id_(std::move(id)),
      revision_(std::move(revision)),
      asker_(asker),
      environment_(environment_for(asker)),
      cache_(environment_.cache, id_),
      http_(environment_.endpoint, environment_.token, cli::interrupted) {
  if (!std::ranges::all_of(split_at(revision_, '/'), is_plain_name)) {
    throw InputError(
        fmt::format("--revision {} is not a branch, a tag or a commit", in_quotes(revision_)));
  }
  if (is_commit(revision_)) commit_ = revision_;
}

std::string Repository::url_of(const std::string& name) const {
  std::vector<std::string> steps = split_at(name, '/');
  for (std::string& step : steps) step = net::escape_for_url(step);
  return fmt::format("{}/{}/resolve/{}/{}", environment_.endpoint, id_,
                     net::escape_for_url(commit_.empty() ? revision_ : commit_),
                     joined(steps, "/"));
}

bool Repository::is_cached(const std::string& name) const {
  std::error_code error;
  return !commit_.empty() && fs::is_regular_file(cache_.snapshot(commit_) / name, error);
}

void Repository::refuse(const net::Response& response) const {
  const std::string code = response.header("x-error-code");
  const std::string hub = net::origin_of(environment_.endpoint);
  const char* token_advice = asker_ != Asker::owner ? "start a memprof of your own, with your token"
                             : environment_.token.empty()
                                 ? "set HF_TOKEN or run `hf auth login`"
                                 : "check that your token is valid and may read it";
  if (code == "GatedRepo") {
    throw AccessRefused(
        fmt::format("{0} is gated: ask for access at {1}/{0}, and {2}", id_, hub, token_advice));
  }
  if (code == "RevisionNotFound") {
    throw InputError(fmt::format("{} has no revision {}", id_, in_quotes(revision_)));
  }
  if (response.status == 403) {
    throw AccessRefused(
        fmt::format("{} refused access to {} (HTTP 403); if it is gated or private, {}", hub, id_,
                    token_advice));
  }
  if (response.status == 401 && !environment_.token.empty() &&
      (code != "RepoNotFound" || response.header("x-error-message").starts_with("Invalid "))) {
    throw AccessRefused(
        fmt::format("{} refused your token (HTTP 401): it is invalid or has expired; correct "
                    "HF_TOKEN, or run `hf auth login`",
                    hub));
  }
  if (response.status == 401 || response.status == 404) {
    throw AccessRefused(
        fmt::format("{} was not found, as a folder here or as a model on {}; if it is private, {}",
                    id_, hub, token_advice));
  }
  if (response.status == 429) {
    const auto wait = response.pause_asked();
    throw HubUnavailable(fmt::format("{} is rate-limiting requests (HTTP 429); try again {}", hub,
                                     wait ? fmt::format("in {} seconds", wait->count()) : "later"));
  }
  throw HubUnavailable(
      fmt::format("{} answered with HTTP {}; try again later", hub, response.status));
}

void Repository::unreachable(const net::NetworkError& error) const {
  throw HubUnavailable(fmt::format("cannot reach {} for {} ({}); are you offline?",
                                   net::origin_of(environment_.endpoint), id_, error.what()));
}

std::optional<Repository::RemoteFile> Repository::look_up(const std::string& name) const {
  if (environment_.offline) {
    throw InputError(
        fmt::format("offline mode is on (HF_HUB_OFFLINE), and the cache in {} lacks {} of {}",
                    in_quotes(environment_.cache.string()), printable(name), id_));
  }
  net::Response response;
  try {
    response = http_.head(url_of(name));
  } catch (const net::NetworkError& error) {
    unreachable(error);
  }
  const std::string code = response.header("x-error-code");
  if (response.status == 404 &&
      (code == "EntryNotFound" || (code.empty() && name != config_file))) {
    return std::nullopt;
  }
  if (response.status >= 400) refuse(response);

  RemoteFile file{.commit = commit_.empty() ? response.header("x-repo-commit") : commit_,
                  .etag = first_header(response, "x-linked-etag", "etag"),
                  .bytes = -1};
  if (file.etag.starts_with("W/")) file.etag.erase(0, 2);
  std::erase(file.etag, '"');
  const std::string size = first_header(response, "x-linked-size", "content-length");
  std::from_chars(size.data(), size.data() + size.size(), file.bytes);
  if (!is_commit(file.commit) || !is_plain_name(file.etag) || file.bytes < 0) {
    throw HubUnavailable(
        fmt::format("{} did not answer as a Hugging Face hub does: it gave no valid commit, ETag "
                    "or size for {}",
                    net::origin_of(environment_.endpoint), printable(name)));
  }
  return file;
}

bool Repository::fetch(const std::string& name) {
  if (is_cached(name)) return true;
  const std::optional<RemoteFile> file = look_up(name);
  if (!file) return false;
  commit_ = file->commit;
  if (is_cached(name)) return true;
  if (name.ends_with(".json") && file->bytes > largest_header_bytes) {
    throw InputError(fmt::format("{} of {} is too large, at {} bytes", name, id_, file->bytes));
  }

  const Descriptor lock = cache_.lock(file->etag);
  const fs::path blob = cache_.blob(file->etag);
  if (std::error_code error; std::cmp_not_equal(fs::file_size(blob, error), file->bytes)) {
    const net::Response response = download(
        http_,
        {.url = url_of(name), .name = printable(name), .bytes = file->bytes, .target = blob});
    if (response.status / 100 != 2) refuse(response);
  }
  cache_.link(commit_, name, file->etag);
  return true;
}

fs::path Repository::fetch_config() {
  if (asker_ != Asker::owner) look_up(config_file);
  const std::string cached_commit = cache_.commit_of(revision_).value_or("");
  if (environment_.offline) commit_ = cached_commit;
  const auto use_cache = [&](const std::exception& error) {
    commit_ = cached_commit;
    if (is_cached(config_file)) cli::notice(fmt::format("Using the cached copy: {}", error.what()));
    return is_cached(config_file);
  };
  try {
    if (!fetch(config_file)) {
      throw InputError(
          fmt::format("{} has no config.json, so it is not a Transformers model", id_));
    }
    cache_.set_commit(revision_, commit_);
    if (!environment_.offline &&
        read_bytes(cache_.snapshot(commit_) / config_file, largest_header_bytes)
                .find("quantization_config") == std::string::npos)
      std::ignore = std::ranges::any_of(side_files, [&](const char* name) { return fetch(name); });
  } catch (const HubUnavailable& error) {
    if (!use_cache(error)) throw;
  } catch (const AccessRefused& error) {
    if (!use_cache(error)) throw;
  }
  return cache_.snapshot(commit_);
}

void Repository::fetch_weights() {
  if (!is_cached(index_file) && fetch(weights_file)) return;
  if (!fetch(index_file)) {
    const bool pickled = look_up("pytorch_model.bin") || look_up("pytorch_model.bin.index.json");
    throw InputError(fmt::format("{} has no safetensors; {}", id_,
                                 pickled ? pickle_advice : "leave out --weights real"));
  }
  for (const std::string& shard : read_shard_names(cache_.snapshot(commit_) / index_file)) {
    if (!fetch(shard)) {
      throw InputError(
          fmt::format("the shard {} of {} is missing from the hub", in_quotes(shard), id_));
    }
  }
}

}  // namespace memprof::hub

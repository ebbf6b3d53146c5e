#include "cli/net/hub/pretence.hpp"

#include <nlohmann/json.hpp>

#include "base/json.hpp"
#include "base/regex.hpp"

namespace memprof::hub {
namespace {

constexpr std::size_t commit_digits = 40;

std::string text_at(const Json& object, const char* key) {
  return object.is_object() && object.contains(key) && object[key].is_string() ? object[key] : "";
}

Json list_at(const Json& object, const char* key) {
  return object.is_object() ? object.value(key, Json::array()) : Json::array();
}

/// `kind` is "model", "dataset" or "space".
std::string page_of(const std::string& endpoint, const std::string& kind, const std::string& id) {
  return endpoint + (kind.empty() || kind == "model" ? "" : "/" + kind + "s") + "/" + id;
}

}  // namespace

// The requests are those of huggingface_hub's create_repo and create_commit.
Pretence pretend_to_accept(const std::string& endpoint, const std::string& path,
                           const std::string& body) {
  const Json asked = Json::parse(body, nullptr, /*allow_exceptions=*/false);
  if (path.starts_with("/api/repos/")) {
    const std::string owner = text_at(asked, "organization");
    const std::string id = (owner.empty() ? "" : owner + "/") + text_at(asked, "name");
    return {id, Json{{"url", page_of(endpoint, text_at(asked, "type"), id)}}.dump()};
  }
  // An object that comes back with no action is one that the storage has already.
  if (path.ends_with("/info/lfs/objects/batch"))
    return {"", Json{{"objects", list_at(asked, "objects")}}.dump()};

  static const std::regex route(
      "/api/(model|dataset|space)s/([^/]+(?:/[^/]+)?)/(preupload|commit|branch|tag|settings)\\b.*");
  std::smatch parts;
  if (!std::regex_match(path, parts, route)) return {"", "{}"};
  const std::string page = page_of(endpoint, parts[1], parts[2]);
  const std::string commit(commit_digits, '0');
  Json answer = {{"commitOid", commit},
                 {"commitUrl", page + "/commit/" + commit},
                 {"pullRequestUrl", page + "/discussions/1"},
                 {"files", Json::array()}};
  // As large files, their bytes are not part of the commit's request.
  for (const Json& file : list_at(asked, "files")) {
    answer["files"].push_back(
        {{"path", text_at(file, "path")}, {"uploadMode", "lfs"}, {"shouldIgnore", false}});
  }
  return {parts[2], answer.dump()};
}

}  // namespace memprof::hub

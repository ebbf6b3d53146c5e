#include "models/formats/hub_cache.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>

#include <cstring>
#include <fstream>

#include "base/text.hpp"
#include "memprof/error.hpp"

namespace memprof::hub {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail(const fs::path& path, const std::string& reason) {
  throw RunError(
      fmt::format("cannot write {} in the Hugging Face cache: {}; HF_HOME moves the cache",
                  in_quotes(path.string()), reason));
}

fs::path with_folder_made(const fs::path& file) {
  std::error_code error;
  fs::create_directories(file.parent_path(), error);
  if (error) fail(file.parent_path(), error.message());
  return file;
}

}  // namespace

fs::path path_in(const Variables& variables, const char* name, const fs::path& otherwise) {
  const std::string value = variables(name);
  if (value.starts_with("~/")) return fs::path(variables("HOME")) / value.substr(2);
  return value.empty() ? otherwise : fs::path(value);
}

fs::path home_folder(const Variables& variables) {
  const fs::path caches =
      path_in(variables, "XDG_CACHE_HOME", fs::path(variables("HOME")) / ".cache");
  return path_in(variables, "HF_HOME", caches / "huggingface");
}

fs::path cache_folder(const Variables& variables) {
  return path_in(variables, "HF_HUB_CACHE",
                 path_in(variables, "HUGGINGFACE_HUB_CACHE", home_folder(variables) / "hub"));
}

bool is_commit(const std::string& text) {
  return text.size() == 40 && text.find_first_not_of("0123456789abcdef") == std::string::npos;
}

Cache::Cache(const fs::path& root, const std::string& repository_id)
    : folder_(root / ("models--" + joined(split_at(repository_id, '/'), "--"))) {}

std::string Cache::resolved(const std::string& revision) const {
  std::string commit = revision;
  const fs::path ref = folder_ / "refs" / revision;
  if (!is_commit(commit) && is_file(ref)) std::ifstream(ref) >> commit;
  return commit;
}

std::optional<std::string> Cache::commit_of(const std::string& revision) const {
  const std::string commit = resolved(revision);
  return is_commit(commit) ? std::optional(commit) : std::nullopt;
}

void Cache::set_commit(const std::string& revision, const std::string& commit) const {
  if (commit_of(revision) != commit)
    write_file(with_folder_made(folder_ / "refs" / revision), commit);
}

fs::path Cache::snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }

fs::path Cache::blob(const std::string& etag) const {
  return with_folder_made(folder_ / "blobs" / etag);
}

void Cache::link(const std::string& commit, const std::string& name,
                 const std::string& etag) const {
  const fs::path path = with_folder_made(snapshot(commit) / name);
  std::error_code error;
  if (fs::equivalent(path, blob(etag), error)) return;
  fs::remove(path, error);
  fs::create_symlink(fs::path("../../blobs") / etag, path, error);
  // Some file systems have no links.
  if (error && !fs::exists(path, error)) fs::rename(blob(etag), path, error);
  if (error) fail(path, error.message());
}

Descriptor Cache::lock(const std::string& etag) const {
  const fs::path path =
      with_folder_made(folder_.parent_path() / ".locks" / folder_.filename() / (etag + ".lock"));
  Descriptor file(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0664));
  if (!file) fail(path, std::strerror(errno));
  flock(file.get(), LOCK_EX);
  return file;
}

}  // namespace memprof::hub

// A repository's GGUF files: choosing one, and reading no more than its header.
#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <regex>
#include <sstream>

#include "base/json.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "cli/console/output.hpp"
#include "cli/net/hub/repository.hpp"
#include "models/formats/gguf/gguf.hpp"

namespace memprof::hub {
namespace {

/// A header is mostly its vocabulary, which takes 2 to 15 MiB. A later part's has none.
constexpr std::int64_t first_range_bytes = 256 * kib;
constexpr std::int64_t range_growth = 4;
constexpr std::int64_t most_header_bytes = 256 * mib;
constexpr std::size_t longest_file_name = 1000;

std::string own_name(const std::string& path) {
  return lower_case(path.substr(path.rfind('/') + 1));
}

bool is_projector(const std::string& path) {
  return own_name(path).find("mmproj") != std::string::npos;
}

/// As llama.cpp's gguf_filename_is_model: not a projector, an importance matrix or a draft.
bool is_main_model(const std::string& path) {
  constexpr std::array companions = {"mmproj", "imatrix", "mtp-", "eagle3-", "dflash-", "dspark-"};
  // Case matters, as it does there: "Model-MTP-Q4_K_M" is a whole model.
  const std::string name = path.substr(path.rfind('/') + 1);
  return !is_projector(path) && std::ranges::none_of(companions, [&](const char* mark) {
    return name.find(mark) != std::string::npos;
  });
}

/// The name that all the parts of a split model share.
std::string without_part(const std::string& path) {
  static const std::regex part(R"(-\d{5}-of-\d{5}\.gguf$)");
  return std::regex_replace(path, part, ".gguf");
}

/// As a whole word, so that F16 is not BF16, and Q4_K is not Q4_K_M.
bool has_quant(const std::string& path, const std::string& quant) {
  const std::string name = '/' + lower_case(path) + '.';
  const std::string word = lower_case(quant);
  for (auto at = name.find(word, 1); at != std::string::npos; at = name.find(word, at + 1)) {
    if (std::string_view("-./").find(name[at - 1]) != std::string_view::npos &&
        std::string_view("-.").find(name[at + word.size()]) != std::string_view::npos)
      return true;
  }
  return false;
}

/// The first part of the one model that `quant` names.
std::string choose_model(const std::map<std::string, std::int64_t>& files, const std::string& id,
                         const std::string& quant) {
  if (files.contains(quant)) return quant;
  std::vector<std::string> models;
  for (const auto& [path, bytes] : files) {
    if (is_main_model(path) &&
        (models.empty() || without_part(models.back()) != without_part(path)))
      models.push_back(path);
  }
  if (models.empty()) throw InputError(fmt::format("{} holds no GGUF model", id));
  if (quant.empty() && models.size() == 1) return models[0];
  const auto models_in = [&](const std::string& tag) {
    std::vector<std::string> some = models;
    std::erase_if(some, [&](const std::string& path) { return !has_quant(path, tag); });
    return some;
  };
  // What llama-server -hf takes, if it is not told: llama.cpp's find_best_model.
  const bool takes_q8 = models_in("Q4_K_M").empty() && !models_in("Q8_0").empty();
  const std::string wanted = !quant.empty() ? quant : takes_q8 ? "Q8_0" : "Q4_K_M";
  const std::vector<std::string> found = models_in(wanted);
  if (found.size() == 1) return found[0];
  throw InputError(fmt::format("{} has {} for {}; put one of these after the colon: {}", id,
                               found.empty() ? "no file" : "several files", in_quotes(wanted),
                               printable(joined(found.empty() ? models : found))));
}

/// Whether more bytes would tell the reader nothing more. It may yet find the header damaged.
bool holds_header(const RemoteGguf& file) {
  std::istringstream stream(file.header);
  try {
    read_gguf(stream, file.bytes);
    return true;
  } catch (const InputError&) {
    return !stream.eof() || std::ssize(file.header) >= std::min(file.bytes, most_header_bytes);
  }
}

/// Ends a response that goes on past its range.
struct RangeIsWhole {};

}  // namespace

std::optional<GgufAddress> read_gguf_address(const std::string& text) {
  static const std::regex page(R"((.+?)/(?:blob|resolve)/([^/]+)/([^?#]+\.gguf)(?:[?#].*)?)");
  static const std::regex tagged(R"((.+):([\w.-][\w./-]*))");
  const std::string given(trimmed(text));
  if (given.size() > longest_file_name) return {};
  std::smatch parts;
  if (std::regex_match(given, parts, page)) {
    const auto address = read_address(parts.str(1) + "/tree/" + parts.str(2));
    return address ? std::optional(GgufAddress{*address, parts.str(3)}) : std::nullopt;
  }
  if (const auto address = read_address(given)) return GgufAddress{*address, ""};
  const auto address =
      std::regex_match(given, parts, tagged) ? read_address(parts.str(1)) : std::nullopt;
  return address ? std::optional(GgufAddress{*address, parts.str(2)}) : std::nullopt;
}

Repository::Sizes Repository::list_gguf_files() {
  net::Response response;
  try {
    response = http_.get(fmt::format("{}/api/models/{}/revision/{}?blobs=true",
                                     environment_.endpoint, id_, net::escape_for_url(revision_)),
                         0, {});
  } catch (const net::NetworkError& error) {
    unreachable(error);
  }
  if (response.status != 200) refuse(response);
  const Json listing = Json::parse(response.body, nullptr, /*allow_exceptions=*/false);
  Sizes files;
  try {
    commit_ = listing.at("sha");
    for (const Json& file : listing.at("siblings")) {
      const std::string path = file.at("rfilename");
      if (path.ends_with(".gguf") && path.size() <= longest_file_name)
        files[path] = std::clamp<std::int64_t>(file.at("size"), 0, mib * gib);
    }
  } catch (const Json::exception&) {
    commit_.clear();
  }
  if (is_commit(commit_)) return files;
  throw HubUnavailable(
      fmt::format("{} did not answer as a Hugging Face hub does: it gave no list of {}'s files",
                  net::origin_of(environment_.endpoint), id_));
}

std::string Repository::read_range(const std::string& name, std::int64_t from,
                                   std::int64_t to) const {
  std::string bytes;
  std::int64_t received = 0;
  const auto keep = [&](const net::Response& response, std::string_view piece) {
    // A server that knows no ranges starts at the first byte.
    const std::int64_t start = response.status == 206 ? from : 0;
    if (response.status == 206 &&
        !response.header("content-range").starts_with(fmt::format("bytes {}-", from)))
      throw net::NetworkError("it sent another range than was asked for");
    const std::int64_t at = start + std::exchange(received, received + std::ssize(piece));
    const std::int64_t skipped = std::clamp<std::int64_t>(from - at, 0, std::ssize(piece));
    bytes += piece.substr(skipped, to - from - std::ssize(bytes));
    if (start + received > to) throw RangeIsWhole();
  };
  try {
    const net::Response response = http_.get(url_of(name), from, keep, to);
    if (response.status / 100 != 2) refuse(response);
    if (std::ssize(bytes) < to - from) throw net::NetworkError("it sent less than it announced");
  } catch (const RangeIsWhole&) {
    return bytes;
  } catch (const net::NetworkError& error) {
    unreachable(error);
  }
  return bytes;
}

GgufModel Repository::read_gguf_headers(const std::string& quant) {
  const Sizes files = list_gguf_files();
  GgufModel model{.name = choose_model(files, id_, quant)};
  std::optional<RemoteGguf> projector;
  for (const auto& [name, bytes] : files) {
    RemoteGguf file{.name = name, .bytes = bytes};
    if (without_part(name) != without_part(model.name)) {
      if (is_projector(name) && (!projector || bytes < projector->bytes)) projector = file;
      continue;
    }
    for (std::int64_t end = first_range_bytes; !holds_header(file); end *= range_growth)
      file.header += read_range(name, std::ssize(file.header), std::min(end, bytes));
    model.remote_files.push_back(std::move(file));
  }
  if (projector) model.remote_files.push_back(*projector);
  return model;
}

std::optional<GgufModel> Repository::cached_gguf(const std::string& quant) const {
  const std::optional<std::string> commit = cache_.commit_of(revision_);
  if (!commit || asker_ != Asker::owner) return {};
  const std::filesystem::path folder = cache_.snapshot(*commit);
  Sizes files;
  std::error_code error;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder, error)) {
    if (entry.path().extension() == ".gguf" && is_file(entry.path()))
      files[entry.path().lexically_relative(folder).string()] = 0;
  }
  try {
    // That the cache has just one file does not make it the repository's only one.
    return GgufModel{.name = folder / choose_model(files, id_, quant.empty() ? "Q4_K_M" : quant)};
  } catch (const InputError&) {
    return {};
  }
}

GgufModel Repository::find_gguf(const std::string& quant) {
  try {
    if (!environment_.offline) return read_gguf_headers(quant);
  } catch (const HubUnavailable& error) {
    const std::optional<GgufModel> cached = cached_gguf(quant);
    if (!cached) throw;
    cli::notice(fmt::format("Using the cached copy: {}", error.what()));
    return *cached;
  }
  if (const std::optional<GgufModel> cached = cached_gguf(quant)) return *cached;
  throw InputError(
      fmt::format("offline mode is on (HF_HUB_OFFLINE), and the cache in {} lacks that file of {}",
                  in_quotes(environment_.cache.string()), id_));
}

}  // namespace memprof::hub

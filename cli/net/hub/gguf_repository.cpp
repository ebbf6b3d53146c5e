// A repository's GGUF files: choosing one, and reading no more than its header.
#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <sstream>

#include "base/json.hpp"
#include "base/regex.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "cli/console/output.hpp"
#include "cli/net/hub/repository.hpp"
#include "models/formats/gguf/gguf.hpp"
#include "models/runtimes/options.hpp"

namespace memprof::hub {
namespace {

/// A header is mostly its vocabulary, which takes 2 to 15 MiB. A later part's has none.
constexpr std::int64_t first_range_bytes = 256 * kib;
constexpr std::int64_t range_growth = 4;
constexpr std::int64_t most_header_bytes = 256 * mib;
constexpr std::int64_t most_models = 100;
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

/// The first part of each.
std::vector<std::string> models_among(const std::map<std::string, std::int64_t>& files) {
  std::vector<std::string> models;
  for (const auto& [path, bytes] : files) {
    if (is_main_model(path) &&
        (models.empty() || without_part(models.back()) != without_part(path)))
      models.push_back(path);
  }
  return models;
}

/// As llama.cpp's find_best_sibling: of those with `mark`, the first whose bits are nearest to the
/// model's. Empty if there is none.
std::string sibling_of(const std::map<std::string, std::int64_t>& files, const std::string& model,
                       const std::string& mark) {
  const auto bits_of = [](const std::string& path) {
    static const std::regex tag(R"([-.][a-z_]*(\d{1,2})\w*\.gguf$)");
    const std::string name = own_name(without_part(path));
    std::smatch found;
    return std::regex_search(name, found, tag) ? std::stoi(found[1]) : 0;
  };
  const auto distance = [&](const std::string& path) {
    return std::abs(bits_of(path) - bits_of(model));
  };
  std::string best;
  for (const auto& [path, bytes] : files) {
    if (path.find(mark) != std::string::npos && (best.empty() || distance(path) < distance(best)))
      best = path;
  }
  return best;
}

/// The draft that goes with the model, of a kind in `types`, as llama-server's --spec-type has
/// them.
std::string draft_for(const std::map<std::string, std::int64_t>& files, const std::string& model,
                      const std::string& types) {
  for (const std::string kind : {"mtp", "dspark", "dflash", "eagle3"}) {
    const std::string draft = sibling_of(files, model, kind + '-');
    if (!draft.empty() && types.find(kind) != std::string::npos) return draft;
  }
  return "";
}

/// The first part of the one model that `quant` names.
std::string choose_model(const std::map<std::string, std::int64_t>& files, const std::string& id,
                         const std::string& quant) {
  if (files.contains(quant)) return quant;
  const std::vector<std::string> models = models_among(files);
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
/// Keeps the bytes of its tokenizer, if that is the longest so far.
bool holds_header(const RemoteGguf& file, std::string& vocabulary) {
  std::istringstream stream(file.header);
  try {
    const auto [from, to] = read_gguf(stream, file.bytes).vocabulary_span;
    if (to - from > std::ssize(vocabulary)) vocabulary = file.header.substr(from, to - from);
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

void Repository::add_headers(const Sizes& files, const std::string& first, const char* role,
                             std::vector<RemoteGguf>& read) {
  for (const auto& [name, bytes] : files) {
    if (without_part(name) != without_part(first)) continue;
    RemoteGguf& file = read.emplace_back(RemoteGguf{.name = name, .bytes = bytes, .role = role});
    std::string& header = file.header = read_range(name, 0, std::min(first_range_bytes, bytes));
    // A tokenizer that starts as a known one does, with the same count, is not fetched again.
    const std::size_t at = header.find(vocabulary_.substr(0, kib));
    const bool is_shared = !vocabulary_.empty() && at != std::string::npos &&
                           vocabulary_.starts_with(std::string_view(header).substr(at));
    if (is_shared) header.replace(at, std::string::npos, vocabulary_);
    const std::int64_t known = is_shared ? std::ssize(header) : 0;
    for (std::int64_t more = first_range_bytes * (is_shared ? 1 : range_growth);
         !holds_header(file, vocabulary_); more *= range_growth)
      header += read_range(name, std::ssize(header), std::min(known + more, bytes));
  }
}

std::vector<RemoteGguf> Repository::read_gguf_headers(const Sizes& files, const std::string& model,
                                                      const RunnerOptions& options) {
  std::vector<RemoteGguf> read;
  add_headers(files, model, "", read);
  if (setting_of(options, "mmproj-auto") != "false")
    add_headers(files, sibling_of(files, model, "mmproj"), "projector", read);
  const std::string types = setting_of(options, "spec-type");
  const std::string other = setting_of(options, "spec-draft-hf");
  if (other.empty()) {
    add_headers(files, draft_for(files, model, types), "draft", read);
    return read;
  }
  const std::optional<GgufAddress> address = read_gguf_address(other);
  if (!address) throw InputError("the draft " + in_quotes(other) + " is not ORG/REPO:QUANT");
  Repository drafts(address->repository.id, address->repository.revision, asker_);
  const Sizes theirs = drafts.list_gguf_files();
  const std::string draft = draft_for(theirs, "-" + address->quant + ".gguf",
                                      types.empty() ? "mtp dspark dflash eagle3" : types);
  drafts.add_headers(theirs,
                     draft.empty() ? choose_model(theirs, drafts.id_, address->quant) : draft,
                     "draft", read);
  return read;
}

std::vector<std::vector<RemoteGguf>> Repository::every_gguf() {
  const Sizes files = environment_.offline ? Sizes() : list_gguf_files();
  const std::vector<std::string> models = models_among(files);
  check_range("the number of models in " + id_, std::ssize(models), 0, most_models);
  std::vector<std::vector<RemoteGguf>> all;
  for (const std::string& model : models.size() > 1 ? models : std::vector<std::string>())
    all.push_back(read_gguf_headers(files, model, {}));
  return all;
}

void Repository::name_gguf(const std::string& quant, Request& request) {
  GgufModel model = find_gguf(quant, request.options);
  request.model_name = quant.empty() ? id_ : id_ + ':' + quant;
  if (!model.projector.empty() && runtime_of(request.options).flags != nullptr &&
      setting_of(request.options, "mmproj-auto") != "false")
    request.options.settings.emplace("mmproj", model.projector);
  request.model = std::move(model.name);
  request.remote_files = std::move(model.remote_files);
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
    const std::string model = choose_model(files, id_, quant.empty() ? "Q4_K_M" : quant);
    const std::string projector = sibling_of(files, model, "mmproj");
    return GgufModel{.name = folder / model,
                     .projector = projector.empty() ? "" : folder / projector};
  } catch (const InputError&) {
    return {};
  }
}

GgufModel Repository::find_gguf(const std::string& quant, const RunnerOptions& options) {
  try {
    if (!environment_.offline) {
      const Sizes files = list_gguf_files();
      const std::string model = choose_model(files, id_, quant);
      return {model, read_gguf_headers(files, model, options)};
    }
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

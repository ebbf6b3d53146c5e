#include "cli/net/http.hpp"

#include <curl/curl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <cstdlib>
#include <exception>
#include <memory>

#include "base/text.hpp"

namespace memprof::hub {
namespace {

constexpr int most_redirects = 10;
constexpr long connect_seconds = 20;
constexpr long default_stall_seconds = 60;

using Easy = std::unique_ptr<CURL, decltype(&curl_easy_cleanup)>;
using Headers = std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)>;

struct Transfer {
  CURL* curl;
  const Http::Sink& sink;
  Response response;
  std::exception_ptr error;
};

std::size_t on_header(char* data, std::size_t, std::size_t size, void* context) {
  Response& response = static_cast<Transfer*>(context)->response;
  const std::string_view line(data, size);
  // A proxy's own answer comes first.
  if (line.starts_with("HTTP/")) response.headers.clear();
  if (const std::size_t colon = line.find(':'); colon != std::string_view::npos) {
    response.headers[lower_case(line.substr(0, colon))] = trimmed(line.substr(colon + 1));
  }
  return size;
}

std::size_t on_body(char* data, std::size_t, std::size_t size, void* context) {
  auto& transfer = *static_cast<Transfer*>(context);
  curl_easy_getinfo(transfer.curl, CURLINFO_RESPONSE_CODE, &transfer.response.status);
  try {
    if (transfer.response.status / 100 == 2) transfer.sink(transfer.response, {data, size});
    return size;
  } catch (...) {
    transfer.error = std::current_exception();
    return 0;
  }
}

void set_environment_options(CURL* curl) {
  const char* timeout = std::getenv("HF_HUB_DOWNLOAD_TIMEOUT");
  const long seconds = timeout != nullptr ? std::strtol(timeout, nullptr, 10) : 0;
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, connect_seconds);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, seconds > 0 ? seconds : default_stall_seconds);
  // A wheel's libcurl knows only where the system that it was built on keeps its certificates.
  for (const char* bundle : {"/etc/ssl/ca-bundle.pem", "/etc/pki/tls/certs/ca-bundle.crt",
                             "/etc/ssl/certs/ca-certificates.crt"}) {
    if (access(bundle, R_OK) == 0) curl_easy_setopt(curl, CURLOPT_CAINFO, bundle);
  }
  for (const char* variable : {"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"}) {
    const char* bundle = std::getenv(variable);
    if (bundle != nullptr && *bundle != 0) curl_easy_setopt(curl, CURLOPT_CAINFO, bundle);
  }
}

/// One request. An empty `sink` makes it a HEAD. Sets `next` to where a redirect leads.
Response perform(const std::string& url, const std::string& token, std::int64_t offset,
                 const Http::Sink& sink, std::string& next,
                 const std::function<void(CURL*, curl_slist*)>& adjust = {}) {
  const Easy easy(curl_easy_init(), &curl_easy_cleanup);
  CURL* curl = easy.get();
  Transfer transfer{.curl = curl, .sink = sink};
  const Headers headers(curl_slist_append(nullptr, "Accept-Encoding: identity"),
                        &curl_slist_free_all);
  if (!token.empty()) curl_slist_append(headers.get(), ("Authorization: Bearer " + token).c_str());
  if (offset > 0) curl_slist_append(headers.get(), fmt::format("Range: bytes={}-", offset).c_str());
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, CURLOPT_NOBODY, sink ? 0L : 1L);
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "memprof/" MEMPROF_VERSION);
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, &on_header);
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, &on_body);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  set_environment_options(curl);
  if (adjust) adjust(curl, headers.get());

  const CURLcode result = curl_easy_perform(curl);
  if (transfer.error) std::rethrow_exception(transfer.error);
  if (result != CURLE_OK) throw NetworkError(curl_easy_strerror(result));
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &transfer.response.status);
  char* location = nullptr;
  curl_easy_getinfo(curl, CURLINFO_REDIRECT_URL, &location);
  next = location != nullptr ? location : "";
  return transfer.response;
}

}  // namespace

std::string Response::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

std::string origin_of(const std::string& url) {
  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> parsed(curl_url(), &curl_url_cleanup);
  if (curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK) return "";
  const auto part = [&](CURLUPart which) {
    char* text = nullptr;
    curl_url_get(parsed.get(), which, &text, CURLU_NO_DEFAULT_PORT);
    std::string result = text != nullptr ? lower_case(text) : "";
    curl_free(text);
    return result;
  };
  const std::string scheme = part(CURLUPART_SCHEME);
  const std::string port = part(CURLUPART_PORT);
  if (scheme != "http" && scheme != "https") return "";
  return scheme + "://" + part(CURLUPART_HOST) + (port.empty() ? "" : ":" + port);
}

std::string escape_for_url(const std::string& text) {
  char* escaped = curl_easy_escape(nullptr, text.data(), static_cast<int>(text.size()));
  std::string result = escaped != nullptr ? escaped : "";
  curl_free(escaped);
  return result;
}

Response post_json(const std::string& url, const std::string& token, const std::string& body,
                   std::chrono::milliseconds timeout, std::string& answer) {
  const Http::Sink keep = [&](const Response&, std::string_view piece) {
    answer += piece;
    if (answer.size() > (1U << 20U)) throw NetworkError("its answer is larger than 1 MiB");
  };
  std::string redirect;
  return perform(url, token, 0, keep, redirect, [&](CURL* curl, curl_slist* headers) {
    curl_slist_append(headers, "Content-Type: application/json");
    curl_slist_append(headers, "Expect:");
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body.c_str());
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, 0L);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, std::max<long>(1, timeout.count()));
  });
}

Http::Http(const std::string& trusted_url, std::string token)
    : origin_(origin_of(trusted_url)), token_(std::move(token)) {}

Response Http::follow(std::string url, std::int64_t offset, const Sink& sink) const {
  for (int hop = 0; hop <= most_redirects; ++hop) {
    const std::string origin = origin_of(url);
    if (origin.empty() || (origin_.starts_with("https:") && !origin.starts_with("https:"))) {
      throw NetworkError("it redirected to an address that is not HTTPS");
    }
    std::string next;
    Response response = perform(url, origin == origin_ ? token_ : "", offset, sink, next);
    if (next.empty() ||
        (!sink && origin_of(next) != origin_ && response.headers.contains("x-linked-size"))) {
      return response;
    }
    url = next;
  }
  throw NetworkError("it redirected too many times");
}

Response Http::head(const std::string& url) const { return follow(url, 0, {}); }

Response Http::get(const std::string& url, std::int64_t offset, const Sink& sink) const {
  return follow(url, offset, sink);
}

}  // namespace memprof::hub

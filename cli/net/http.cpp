#include "cli/net/http.hpp"

#include <curl/curl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <cstdlib>
#include <exception>
#include <memory>

#include <charconv>
#include <thread>
#include "base/text.hpp"

namespace memprof::net {
namespace {

constexpr int most_redirects = 10;
constexpr std::size_t largest_body = 16 << 20;
constexpr long connect_seconds = 20;
constexpr long default_stall_seconds = 60;

using Easy = std::unique_ptr<CURL, decltype(&curl_easy_cleanup)>;
using Headers = std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)>;

struct Transfer {
  CURL* curl;
  const Sink& sink;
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
    if (transfer.sink && transfer.response.status / 100 == 2) {
      transfer.sink(transfer.response, {data, size});
    } else if (transfer.response.body.append(data, size).size() > largest_body) {
      throw NetworkError("its answer is over 16 MiB");
    }
    return size;
  } catch (...) {
    transfer.error = std::current_exception();
    return 0;
  }
}

int on_progress(void* request, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
  return static_cast<const Request*>(request)->gives_up() ? 1 : 0;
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

/// In lower case. Empty when it has none, or is no URL.
std::string part_of(const std::string& url, CURLUPart which) {
  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> parsed(curl_url(), &curl_url_cleanup);
  char* text = nullptr;
  if (curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) == CURLUE_OK)
    curl_url_get(parsed.get(), which, &text, CURLU_NO_DEFAULT_PORT);
  std::string result = text != nullptr ? lower_case(text) : "";
  curl_free(text);
  return result;
}

}  // namespace

Response send(const Request& request) {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  const Easy easy(started == CURLE_OK ? curl_easy_init() : nullptr, &curl_easy_cleanup);
  if (!easy) throw NetworkError("libcurl did not start");
  CURL* curl = easy.get();
  Transfer transfer{.curl = curl, .sink = request.sink};
  const Headers headers(curl_slist_append(nullptr, "Accept-Encoding: identity"),
                        &curl_slist_free_all);
  const auto add = [&](const std::string& line) { curl_slist_append(headers.get(), line.c_str()); };
  if (!request.token.empty()) add("Authorization: Bearer " + request.token);
  if (request.end > 0) {
    add(fmt::format("Range: bytes={}-{}", request.offset, request.end - 1));
  } else if (request.offset > 0) {
    add(fmt::format("Range: bytes={}-", request.offset));
  }
  curl_easy_setopt(curl, CURLOPT_URL, request.url.c_str());
  curl_easy_setopt(curl, CURLOPT_NOBODY, request.head ? 1L : 0L);
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "memprof/" MEMPROF_VERSION);
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, &on_header);
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, &on_body);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  set_environment_options(curl);
  if (is_loopback(request.url)) curl_easy_setopt(curl, CURLOPT_PROXY, "");
  if (request.body) {
    add("Content-Type: " + request.body_type);
    add("Expect:");
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, request.body->c_str());
  }
  if (request.gives_up) {
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, &on_progress);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, &request);
  }
  if (request.timeout) {
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, 0L);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, std::max<long>(1, request.timeout->count()));
  }

  const CURLcode result = curl_easy_perform(curl);
  if (transfer.error) std::rethrow_exception(transfer.error);
  if (result != CURLE_OK) throw NetworkError(curl_easy_strerror(result));
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &transfer.response.status);
  char* location = nullptr;
  curl_easy_getinfo(curl, CURLINFO_REDIRECT_URL, &location);
  if (location != nullptr) transfer.response.location = location;
  return std::move(transfer.response);
}

std::optional<std::chrono::seconds> Response::pause_asked() const {
  std::string text = header("retry-after");
  // As "api";r=0;t=55. It comes with every answer, and t matters only once the quota is spent.
  const std::string quota = header("ratelimit");
  if (const std::size_t at = quota.find("t=", quota.find(';'));
      status == 429 && text.empty() && at != std::string::npos)
    text = quota.substr(at + 2);
  unsigned seconds = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), seconds).ec != std::errc())
    return std::nullopt;
  return std::chrono::seconds(seconds);
}

std::string Response::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

std::string origin_of(const std::string& url) {
  const std::string scheme = part_of(url, CURLUPART_SCHEME);
  const std::string port = part_of(url, CURLUPART_PORT);
  if (scheme != "http" && scheme != "https") return "";
  return scheme + "://" + host_of(url) + (port.empty() ? "" : ":" + port);
}

std::string host_of(const std::string& url) { return part_of(url, CURLUPART_HOST); }

bool is_url(const std::string& text) {
  const std::string lower = lower_case(text);
  return lower.starts_with("http://") || lower.starts_with("https://");
}

bool is_loopback(const std::string& url) {
  // libcurl gives an address in its usual spelling, however it was typed.
  std::string host = host_of(url);
  if (host.ends_with('.')) host.pop_back();
  const bool numeric = host.find_first_not_of("0123456789.") == std::string::npos;
  return host == "localhost" || host.ends_with(".localhost") || host == "[::1]" || host == "[::]" ||
         host.starts_with("[::ffff:127.") || host == "0.0.0.0" ||
         (numeric && host.starts_with("127."));
}

std::string escape_for_url(const std::string& text) {
  char* escaped = curl_easy_escape(nullptr, text.data(), static_cast<int>(text.size()));
  std::string result = escaped != nullptr ? escaped : "";
  curl_free(escaped);
  return result;
}

Http::Http(const std::string& trusted_url, std::string token, std::function<bool()> gives_up)
    : origin_(origin_of(trusted_url)), token_(std::move(token)), gives_up_(std::move(gives_up)) {}

Response Http::follow(Request request) const {
  request.gives_up = gives_up_;
  for (int hop = 0; hop <= most_redirects; ++hop) {
    const std::string origin = origin_of(request.url);
    if (origin.empty() || (origin_.starts_with("https:") && !origin.starts_with("https:"))) {
      throw NetworkError("it redirected to an address that is not HTTPS");
    }
    request.token = origin == origin_ ? token_ : "";
    Response response = send(request);
    const bool to_storage =
        origin_of(response.location) != origin_ && response.headers.contains("x-linked-size");
    if (response.location.empty() || (request.head && to_storage)) return response;
    request.url = response.location;
  }
  throw NetworkError("it redirected too many times");
}

Response Http::persist(const Request& request) const {
  using namespace std::chrono_literals;
  for (auto pause = 250ms;; pause *= 2) {
    Response response = follow(request);
    const bool passing =
        response.status == 408 || response.status == 429 || response.status / 100 == 5;
    const auto asked = response.pause_asked().value_or(0s);
    if (!passing || pause > 2s || asked > 10s || gives_up_()) return response;
    std::this_thread::sleep_for(std::max<std::chrono::milliseconds>(pause, asked));
  }
}

Response Http::head(const std::string& url) const { return persist({.url = url, .head = true}); }

Response Http::get(const std::string& url, std::int64_t offset, const Sink& sink,
                   std::int64_t end) const {
  return persist({.url = url, .offset = offset, .end = end, .sink = sink});
}

}  // namespace memprof::net

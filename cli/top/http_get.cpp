#include "cli/top/http_get.hpp"

#include <curl/curl.h>

#include <memory>

#include "base/text.hpp"

namespace memprof::top {
namespace {

constexpr std::size_t largest_body = 16 << 20;

std::size_t append(char* data, std::size_t size, std::size_t count, void* target) noexcept {
  auto& body = *static_cast<std::string*>(target);
  if (body.size() > largest_body) return 0;
  body.append(data, size * count);
  return size * count;
}

}  // namespace

bool is_url(const std::string& text) {
  const std::string lower = lower_case(text);
  return lower.starts_with("http://") || lower.starts_with("https://");
}

bool is_loopback_url(const std::string& url) {
  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> parts(curl_url(), curl_url_cleanup);
  char* found = nullptr;
  if (curl_url_set(parts.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK ||
      curl_url_get(parts.get(), CURLUPART_HOST, &found, 0) != CURLUE_OK) {
    return false;
  }
  const std::string host = lower_case(found);
  curl_free(found);
  const bool numeric = host.find_first_not_of("0123456789.") == std::string::npos;
  return host == "localhost" || host == "[::1]" || (numeric && host.starts_with("127."));
}

Reply http_get(const std::string& url, std::chrono::milliseconds timeout) {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  const std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> handle(
      started == CURLE_OK ? curl_easy_init() : nullptr, curl_easy_cleanup);
  if (!handle) return {.problem = "libcurl did not start"};
  CURL* const curl = handle.get();
  Reply reply;
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, static_cast<long>(timeout.count()));
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "memprof/" MEMPROF_VERSION);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, append);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &reply.body);
  if (is_loopback_url(url)) curl_easy_setopt(curl, CURLOPT_PROXY, "");
  const CURLcode result = curl_easy_perform(curl);
  if (result == CURLE_WRITE_ERROR) return {.problem = "its answer is over 16 MiB"};
  if (result != CURLE_OK) return {.problem = curl_easy_strerror(result)};
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &reply.status);
  if (reply.status != 200) reply.problem = "HTTP status " + std::to_string(reply.status);
  return reply;
}

}  // namespace memprof::top

// HTTP through libcurl, which takes its proxies from the environment.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <stdexcept>
#include <string>
#include <string_view>

namespace memprof::hub {

/// No answer came, or it broke off.
class NetworkError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct Response {
  long status = 0;
  /// By lower-case name.
  std::map<std::string, std::string> headers;

  /// Empty when absent.
  std::string header(const std::string& name) const;
};

/// "https://host:port", with no credentials. Empty when `url` is not HTTP or HTTPS.
std::string origin_of(const std::string& url);
std::string escape_for_url(const std::string& text);

/// Follows no redirect. `answer` gets a successful response's body, of at most 1 MiB.
Response post_json(const std::string& url, const std::string& token, const std::string& body,
                   std::chrono::milliseconds timeout, std::string& answer);

class Http {
 public:
  /// Gets each piece of a successful response's body. It may throw.
  using Sink = std::function<void(const Response&, std::string_view)>;

  /// `token` goes to `trusted_url`'s origin and nowhere else, wherever a redirect leads.
  Http(const std::string& trusted_url, std::string token);

  /// Stops at a redirect to file storage: the hub puts a large file's facts on that redirect.
  Response head(const std::string& url) const;
  /// Asks for the bytes from `offset` on. The server may send them all instead, with status 200.
  Response get(const std::string& url, std::int64_t offset, const Sink& sink) const;

 private:
  Response follow(std::string url, std::int64_t offset, const Sink& sink) const;

  std::string origin_;
  std::string token_;
};

}  // namespace memprof::hub

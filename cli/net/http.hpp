// HTTP through libcurl, which takes its proxies from the environment. Nothing for this machine
// goes through one.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

namespace memprof::net {

/// No answer came, or it broke off.
class NetworkError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct Response {
  long status = 0;
  /// By lower-case name.
  std::map<std::string, std::string> headers;
  /// Up to 16 MiB, and empty where a sink took it.
  std::string body;
  /// Where a redirect leads.
  std::string location;

  /// Empty when absent.
  std::string header(const std::string& name) const;
  /// Before the next request, by Retry-After or RateLimit.
  std::optional<std::chrono::seconds> pause_asked() const;
};

/// Gets each piece of a successful response's body. It may throw.
using Sink = std::function<void(const Response&, std::string_view)>;

struct Request {
  std::string url;
  std::string token;
  /// Makes it a POST.
  std::optional<std::string> body;
  std::string body_type = "application/json";
  bool head = false;
  /// Asks for the bytes from here on. The server may send them all instead, with status 200.
  std::int64_t offset = 0;
  /// And for none from here on, unless it is 0.
  std::int64_t end = 0;
  /// For the whole exchange. Without one, only a stall ends it.
  std::optional<std::chrono::milliseconds> timeout;
  Sink sink;
  /// Asked about once a second. True ends the exchange as if it had broken off.
  std::function<bool()> gives_up;
};

/// Follows no redirect. Throws NetworkError.
Response send(const Request& request);

/// "https://host:port", with no credentials. Empty when `url` is not HTTP or HTTPS.
std::string origin_of(const std::string& url);
std::string host_of(const std::string& url);
bool is_url(const std::string& text);
/// Whether its host is this machine.
bool is_loopback(const std::string& url);
std::string escape_for_url(const std::string& text);

/// Follows redirects, and asks again when a server is busy for a moment.
class Http {
 public:
  /// `token` goes to `trusted_url`'s origin and nowhere else, wherever a redirect leads.
  /// `gives_up` is as a Request's.
  Http(const std::string& trusted_url, std::string token, std::function<bool()> gives_up);

  /// Stops at a redirect to file storage: the hub puts a large file's facts on that redirect.
  Response head(const std::string& url) const;
  Response get(const std::string& url, std::int64_t offset, const Sink& sink,
               std::int64_t end = 0) const;
  Response persist(const Request& request) const;

 private:
  Response follow(Request request) const;

  std::string origin_;
  std::string token_;
  std::function<bool()> gives_up_;
};

}  // namespace memprof::net

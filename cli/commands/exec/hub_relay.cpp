#include "cli/commands/exec/hub_relay.hpp"

#include <httplib.h>

#include <charconv>
#include <mutex>
#include <set>

#include "base/os/sockets.hpp"
#include "base/units.hpp"
#include "cli/commands/others/listener.hpp"
#include "cli/net/http.hpp"
#include "cli/net/hub/environment.hpp"
#include "cli/net/hub/pretence.hpp"

namespace memprof::cli {
namespace {

/// Each rank may download eight files at once.
constexpr int relay_threads = 64;
constexpr std::int64_t largest_request_bytes = 16 * mib;
/// A program that reads its download slowly must not lose it.
constexpr std::chrono::minutes write_patience(10);

bool is_passed_back(const std::string& header) {
  return (header.starts_with("x-") && !header.starts_with("x-xet")) || header == "etag" ||
         header == "link" || header == "retry-after" || header.starts_with("ratelimit");
}

/// Of the file that a HEAD request asked about, or 0.
std::size_t size_in(const net::Response& head) {
  const std::string text =
      head.header(head.headers.contains("x-linked-size") ? "x-linked-size" : "content-length");
  std::size_t bytes = 0;
  std::from_chars(text.data(), text.data() + text.size(), bytes);
  return bytes;
}

/// Whether all of the range came, and was taken.
bool stream_range(const net::Http& http, const std::string& url, std::int64_t from, std::int64_t to,
                  httplib::DataSink& sink) {
  std::int64_t received = 0;
  std::int64_t next = from;
  const auto pass_on = [&](const net::Response& response, std::string_view piece) {
    // A server that knows no ranges starts at the first byte.
    const std::int64_t at =
        (response.status == 206 ? from : 0) + std::exchange(received, received + std::ssize(piece));
    piece = piece.substr(std::clamp<std::int64_t>(next - at, 0, std::ssize(piece)), to - next);
    if (next == to || (!piece.empty() && !sink.write(piece.data(), piece.size())))
      throw net::NetworkError("no more is wanted");
    next += std::ssize(piece);
  };
  try {
    http.get(url, from, pass_on, to);
  } catch (const net::NetworkError&) {
    return next == to;
  }
  return next == to;
}

class Relay final : public exec::HubRelay {
 public:
  Relay() {
    server_.new_task_queue = [] { return new httplib::ThreadPool(relay_threads); };
    server_.set_keep_alive_max_count(1);
    server_.set_payload_max_length(largest_request_bytes);
    server_.set_write_timeout(write_patience);
    const auto handler = [this](const httplib::Request& request, httplib::Response& response) {
      answer(request, response);
    };
    server_.Get(".*", handler).Post(".*", handler).Put(".*", handler);
    server_.Patch(".*", handler).Delete(".*", handler);
    port_ = bind_server(server_, loopback, 0, relay_threads, "--allow-network");
    listener_.emplace(server_);
  }
  ~Relay() override { is_ending_ = true; }

  int port() const override { return port_; }

  std::vector<std::string> withheld() const override {
    const std::scoped_lock lock(mutex_);
    return {changed_.begin(), changed_.end()};
  }

 private:
  std::string own_url() const { return "http://127.0.0.1:" + std::to_string(port_); }

  void answer(const httplib::Request& request, httplib::Response& response) {
    // An endpoint may hold a password, which is not for the machine's other users.
    const bool is_private = endpoint_.find('@') != std::string::npos;
    if (!names_loopback(request.get_header_value("Host")) || !request.target.starts_with('/') ||
        (is_private && !is_own_connection(request.remote_port, port_))) {
      response.status = 403;
      return;
    }
    const bool asks_for_paths = request.method == "POST" && std::regex_match(request.path, paths_);
    if (request.method != "GET" && request.method != "HEAD" && !asks_for_paths) {
      const hub::Pretence pretence = hub::pretend_to_accept(own_url(), request.path, request.body);
      const std::scoped_lock lock(mutex_);
      if (!pretence.repository.empty()) changed_.insert(pretence.repository);
      return response.set_content(pretence.answer, "application/json");
    }
    try {
      forward(request, response);
    } catch (const net::NetworkError& error) {
      // Its clients then turn to their cache, as they do when they are offline.
      response.status = 503;
      response.set_header("X-Error-Message", "memprof cannot reach " + net::origin_of(endpoint_) +
                                                 ": " + error.what());
    }
  }

  void forward(const httplib::Request& request, httplib::Response& response) {
    constexpr std::string_view bearer = "Bearer ";
    const std::string credentials = request.get_header_value("Authorization");
    const net::Http http(endpoint_,
                         credentials.starts_with(bearer) ? credentials.substr(bearer.size()) : "",
                         [this] { return is_ending_.load(); });
    net::Request asked{.url = endpoint_ + request.target};
    if (request.method == "POST") {
      asked.body = request.body;
      asked.body_type = request.get_header_value("Content-Type");
    }
    const bool is_file = !asked.body && request.path.find("/resolve/") != std::string::npos;
    net::Response found = is_file ? http.head(asked.url) : net::Response{};
    const std::size_t bytes = is_file && found.status < 400 ? size_in(found) : 0;
    if (!is_file || (found.status < 400 && bytes == 0)) found = http.persist(asked);

    for (auto [name, value] : found.headers) {
      if (const std::size_t at = value.find(endpoint_); at != std::string::npos)
        value.replace(at, endpoint_.size(), own_url());
      if (is_passed_back(name)) response.set_header(name, value);
    }
    if (found.status >= 400) response.status = static_cast<int>(found.status);
    if (is_file && found.status >= 400 && was_changed(request.path)) {
      // The hub knows nothing of a repository that the program believes it has made.
      response.status = 404;
      response.headers = {{"X-Error-Code", "EntryNotFound"}};
    }
    if (bytes == 0) return response.set_content(found.body, found.header("content-type"));
    response.set_content_provider(
        bytes, "application/octet-stream",
        [http, url = asked.url](std::size_t offset, std::size_t length, httplib::DataSink& sink) {
          const auto from = static_cast<std::int64_t>(offset);
          return stream_range(http, url, from, from + static_cast<std::int64_t>(length), sink);
        });
  }

  bool was_changed(const std::string& path) const {
    return std::ranges::any_of(withheld(), [&](const std::string& repository) {
      return path.find("/" + repository + "/resolve/") != std::string::npos;
    });
  }

  const std::string endpoint_ = hub::read_endpoint();
  /// The one POST that only reads.
  const std::regex paths_{"/api/(model|dataset|space)s/[^/]+(/[^/]+)?/paths-info/.+"};
  int port_ = 0;
  mutable std::mutex mutex_;
  std::set<std::string> changed_;
  std::atomic<bool> is_ending_ = false;
  httplib::Server server_;
  std::optional<Listener> listener_;
};

}  // namespace

std::unique_ptr<exec::HubRelay> start_hub_relay() {
  // The library's server ignores SIGPIPE for the whole process, and the program would inherit that.
  const auto before = std::signal(SIGPIPE, SIG_IGN);
  auto relay = std::make_unique<Relay>();
  std::signal(SIGPIPE, before);
  return relay;
}

}  // namespace memprof::cli

// memprof serve: the socket, and what a request must pass before it is answered.
#include <fmt/format.h>
#include <httplib.h>

#include <atomic>
#include <csignal>

#include "base/os/sockets.hpp"
#include "base/text.hpp"
#include "cli/commands/commands.hpp"
#include "cli/commands/others/listener.hpp"
#include "cli/console/interrupt.hpp"
#include "cli/serve/api.hpp"
#include "memprof/error.hpp"

namespace memprof::serve {
namespace {

constexpr int most_connections = 256;
constexpr const char* page_policy =
    "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src data:; frame-ancestors 'self'; "
    "base-uri 'none'";

std::int64_t read_count(const cli::Flag& flag, const char* name, const char* usual,
                        std::int64_t least, std::int64_t most) {
  const std::int64_t value = parse_count(flag.value_or(usual), name);
  if (value < least || value > most)
    throw InputError(fmt::format("{} must be from {} to {}", name, least, most));
  return value;
}

/// A web page can reach loopback too: by a name that it points here, or across origins.
std::optional<Answer> screen(const httplib::Request& request) {
  const std::string host = lower_case(request.get_header_value("Host"));
  if (!cli::names_loopback(host)) return refusal(403, "the Host must be 127.0.0.1 or localhost");
  if (request.has_header("Origin") &&
      lower_case(request.get_header_value("Origin")) != "http://" + host) {
    return refusal(403, "requests from other origins are refused");
  }
  // The library bounds only a body of a stated length.
  const bool reads = request.method == "GET" || request.method == "HEAD";
  if (!reads && request.method != "POST" && request.method != "DELETE")
    return refusal(405, "the methods are GET, POST and DELETE");
  if (request.has_header("Transfer-Encoding") ||
      (request.method == "POST" && !request.has_header("Content-Length"))) {
    return refusal(411, "a body needs a Content-Length");
  }
  if (request.has_header("Content-Encoding") || request.is_multipart_form_data())
    return refusal(415, "the body must be plain JSON");
  return std::nullopt;
}

hub::Asker asker_of(const httplib::Request& request, int port) {
  return is_own_connection(request.remote_port, port) ? hub::Asker::owner
                                                      : hub::Asker::another_user;
}

void send(const Answer& answer, httplib::Response& response) {
  response.status = answer.status;
  if (answer.status == 429) response.set_header("Retry-After", "5");
  response.set_content(answer.body, answer.type);
}

void configure(httplib::Server& server, const Store& store, Queue& queue, std::int64_t body_bytes,
               int port) {
  using httplib::Request;
  using httplib::Response;
  using Handled = httplib::Server::HandlerResponse;
  // A client that stalls holds a thread until its read times out.
  server.new_task_queue = [] { return new httplib::ThreadPool(most_connections); };
  // The unread body of a refused request must not be taken for the next request.
  server.set_keep_alive_max_count(1);
  server.set_payload_max_length(body_bytes);
  server.set_default_headers({{"Content-Security-Policy", page_policy},
                              {"X-Content-Type-Options", "nosniff"},
                              {"Cache-Control", "no-store"}});
  server.set_pre_routing_handler([&](const Request& request, Response& response) {
    std::optional<Answer> early = screen(request);
    if (!early && request.method != "POST") {
      early =
          answer(request.method == "HEAD" ? "GET" : request.method, request.path, {}, store, queue);
    }
    if (early) send(*early, response);
    return early ? Handled::Handled : Handled::Unhandled;
  });
  server.Post(".*", [&, body_bytes, port](const Request& request, Response& response,
                                          const httplib::ContentReader& read) {
    std::string body;
    if (read(
            [&](const char* data, std::size_t size) { return !body.append(data, size).empty(); })) {
      send(answer("POST", request.path, {body, asker_of(request, port)}, store, queue), response);
    } else if (response.status == 413) {
      send(refusal(413, "the body is larger than " + format_size(body_bytes) + " (--max-body)"),
           response);
    } else {
      send(refusal(400, "the body was cut short"), response);
    }
  });
}

}  // namespace
}  // namespace memprof::serve

int memprof::cli::serve_command(const ServeFlags& flags) {
  using namespace serve;
  auto port = static_cast<int>(read_count(flags.port, "--port", "8470", 0, 65535));
  const Queue::Limits limits{
      .waiting = read_count(flags.max_queue, "--max-queue", "8", 0, 500),
      .run_time = std::chrono::seconds(
          read_count(flags.max_run_seconds, "--max-run-seconds", "600", 1, 10'000'000))};
  const std::int64_t body_bytes = parse_size(flags.max_body.value_or("8MiB"), "--max-body");
  const std::string folder = flags.folder.value_or("memprof-profiles");
  const Store store(folder);
  Queue queue(store, limits);
  httplib::Server server;
  port = bind_server(server, loopback, port, most_connections, "--port");
  configure(server, store, queue, body_bytes, port);
  catch_interrupts();
  std::signal(SIGPIPE, SIG_IGN);
  notice(fmt::format("Serving on http://{}:{}/ with profiles in {}. Ctrl-C stops it.", loopback,
                     port, folder));
  const std::jthread watcher([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      if (interrupted() && server.is_running()) server.stop();
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
    }
  });
  if (!server.listen_after_bind() && !interrupted()) throw RunError("the server's socket failed");
  return 0;
}

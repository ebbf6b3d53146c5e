#include "cli/commands/others/exporter.hpp"

#include <fmt/format.h>
#include <httplib.h>

#include "base/text.hpp"
#include "cli/top/formats/scan.hpp"
#include "cli/top/output/export.hpp"
#include "memprof/error.hpp"

namespace memprof::cli {
namespace {

constexpr int scrape_threads = 64;
constexpr int scrape_backlog = 1024;
/// Within Prometheus's own limit of 10 s.
constexpr std::chrono::seconds first_sample_wait(3);

}  // namespace

Exporter::Exporter(const std::string& place) : server_(std::make_unique<httplib::Server>()) {
  const std::size_t colon = place.rfind(':');
  const bool addressed = colon != std::string::npos;
  const std::string host = addressed ? place.substr(0, colon) : loopback;
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  const std::string address = bracketed ? host.substr(1, host.size() - 2) : host;
  const top::Count port = top::whole_number(addressed ? place.substr(colon + 1) : place);
  if (!port || *port > 65535 || address.empty() || (!bracketed && top::contains(host, ":"))) {
    throw InputError("--export-port " + in_quotes(place) +
                     " is not a port such as 9400, or an address and a port such as 0.0.0.0:9400");
  }

  server_->new_task_queue = [] { return new httplib::ThreadPool(scrape_threads); };
  // No body is read, so a connection cannot be used again; and one that stalls soon frees its
  // thread.
  server_->set_keep_alive_max_count(1);
  server_->set_keep_alive_timeout(2);
  server_->set_read_timeout(2);
  server_->set_default_headers({{"X-Content-Type-Options", "nosniff"}});
  server_->set_pre_routing_handler([this, addressed](const httplib::Request& request,
                                                     httplib::Response& response) {
    const auto answer = [&](int status, const std::string& body) {
      response.status = status;
      response.set_content(body, status == 200 ? top::exposition_type : "text/plain");
      return httplib::Server::HandlerResponse::Handled;
    };
    // A web page can reach loopback too, by a name that it points here.
    if (!addressed && !names_loopback(lower_case(request.get_header_value("Host"))))
      return answer(
          403, "the Host must be 127.0.0.1 or localhost, unless --export-port has an address\n");
    if (request.method != "GET" && request.method != "HEAD")
      return answer(405, "the method is GET\n");
    if (request.path != "/metrics") return answer(404, "the readings are at /metrics\n");
    const std::shared_ptr<const top::Snapshot> snapshot = latest();
    return snapshot ? answer(200, top::to_exposition(*snapshot))
                    : answer(503, "there is no sample yet\n");
  });
  const int bound =
      bind_server(*server_, address, static_cast<int>(*port), scrape_backlog, "--export-port");
  url_ = fmt::format("http://{}:{}/metrics", host, bound);
  listener_.emplace(*server_);
}

Exporter::~Exporter() = default;

void Exporter::publish(const top::Snapshot& snapshot) {
  auto copy = std::make_shared<const top::Snapshot>(snapshot);
  const std::scoped_lock lock(mutex_);
  snapshot_ = std::move(copy);
  published_.notify_all();
}

std::shared_ptr<const top::Snapshot> Exporter::latest() {
  std::unique_lock lock(mutex_);
  published_.wait_for(lock, first_sample_wait, [&] { return snapshot_ != nullptr; });
  return snapshot_;
}

}  // namespace memprof::cli

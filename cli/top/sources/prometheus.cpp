// A running dcgm-exporter.
#include "cli/net/http.hpp"
#include "cli/top/formats/log_reader.hpp"
#include "cli/top/formats/scan.hpp"
#include "cli/top/host/secrets.hpp"
#include "cli/top/sources/source.hpp"
#include "memprof/error.hpp"

namespace memprof::top {
namespace {

class PrometheusSource : public Source {
 public:
  explicit PrometheusSource(std::string url) : url_(std::move(url)) {
    if (after(after(url_, "://"), "/").empty())
      url_ += url_.ends_with('/') ? "metrics" : "/metrics";
  }

  Traits traits() const override { return {.backend = "prometheus", .origin = shown()}; }

  std::optional<Snapshot> read() override {
    net::Response reply;
    try {
      reply = net::send({.url = url_, .timeout = std::chrono::seconds(5)});
      if (reply.status != 200)
        throw net::NetworkError("HTTP status " + std::to_string(reply.status));
    } catch (const net::NetworkError& error) {
      throw RunError("cannot scrape " + shown() + ": " + error.what() +
                     "; start dcgm-exporter, give its URL as --source, or use --backend nvml");
    }
    if (!contains('\n' + reply.body, "\nDCGM_FI_")) {
      throw InputError(shown() + " has no DCGM_FI_ metrics; give a dcgm-exporter's URL");
    }
    // HTTP has vouched for the body's end.
    return read_log(std::move(reply.body) + '\n').back();
  }

 private:
  std::string shown() const { return name_without_secrets(url_); }

  std::string url_;
};

}  // namespace

std::unique_ptr<Source> make_prometheus_source(const std::string& url) {
  return std::make_unique<PrometheusSource>(url);
}

}  // namespace memprof::top

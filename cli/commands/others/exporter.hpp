// The server behind `top --export-port`.
#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>

#include "cli/commands/others/listener.hpp"
#include "cli/top/snapshot.hpp"

namespace memprof::cli {

class Exporter {
 public:
  /// `place` is "9400", "0.0.0.0:9400" or "[::]:9400". Throws InputError.
  explicit Exporter(const std::string& place);
  Exporter(const Exporter&) = delete;
  Exporter& operator=(const Exporter&) = delete;
  ~Exporter();

  const std::string& url() const { return url_; }
  /// What scrapes get from now on.
  void publish(const top::Snapshot& snapshot);

 private:
  /// Null if the source is slow to give its first sample.
  std::shared_ptr<const top::Snapshot> latest();

  std::string url_;
  std::mutex mutex_;
  std::condition_variable published_;
  std::shared_ptr<const top::Snapshot> snapshot_;
  std::unique_ptr<httplib::Server> server_;
  std::optional<Listener> listener_;
};

}  // namespace memprof::cli

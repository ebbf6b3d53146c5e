// Gathers the evidence on one LLM process: its load log, its server's API and its model's files.
#pragma once

#include "cli/top/formats/load_log.hpp"
#include "cli/top/llm/model_files.hpp"

namespace memprof::top {

class Inspector {
 public:
  /// `log_path` overrides the log that the process's flags and descriptors lead to.
  Inspector(std::int64_t pid, Text log_path, Procfs proc = Procfs())
      : pid_(pid),
        log_path_(std::move(log_path)),
        proc_(std::move(proc)),
        log_(program_name(proc_.arguments(pid))) {}

  /// Unset when nothing points to a model. It may wait a second or two for a server.
  std::optional<Inspection> inspect();

 private:
  Subject find_subject();
  ServerFacts ask_server(const Subject& subject, Inspection& llm);
  Text find_log(const Subject& subject) const;
  /// False while part of the log is unread.
  bool follow_log(const std::string& path);
  void add_log(const Subject& subject, const Text& model_path, Inspection& llm);

  std::int64_t pid_;
  Text log_path_;
  Procfs proc_;
  Words mapped_models_;
  int rounds_ = 0;
  std::optional<Listener> api_;
  LoadLog log_;
  std::uint64_t log_inode_ = 0;
  std::int64_t log_offset_ = 0;
  std::string unfinished_line_;
  GgufEstimator from_gguf_;
  ConfigEstimator from_config_;
};

}  // namespace memprof::top

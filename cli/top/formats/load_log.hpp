// The buffer sizes that llama.cpp and vLLM print as they load a model.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "cli/top/snapshot.hpp"

namespace memprof::top {

/// Follows a log line by line, and knows the latest load in it.
class LoadLog {
 public:
  void add(std::string_view as_saved);

  /// One for each bucket and location that the log names, on one device ("CUDA0") or on all.
  std::vector<Figure> figures(std::string_view device = "") const;
  /// The path that llama.cpp loaded.
  Text model() const;
  /// What vLLM last began to load; empty for other logs.
  std::string vllm_model() const { return in_server_ ? "" : served_path_; }
  Count context_tokens() const;

 private:
  struct Buffer {
    Bucket bucket = Bucket::weights;
    std::string device;
    double mebibytes = 0;
  };
  struct Load {
    std::string path;
    Count context_tokens;
    int contexts = 0;
    /// By what tells one buffer from another, so that a line printed again replaces the first.
    std::map<std::string, Buffer> buffers;
    /// llama.cpp rehearses a load to see if it fits, and prints sizes of 0 for the weights.
    bool rehearsal() const;
  };

  void start_load(std::string_view path);
  void start_context(std::int64_t tokens);
  void add_buffer(std::string_view line);
  void add_vllm(std::string_view line);
  Load& current();

  /// A server loads several files for one model, such as a draft; another program's last one
  /// counts.
  bool in_server_ = false;
  std::string served_path_;
  std::string projector_device_;
  std::vector<Load> loads_;
};

}  // namespace memprof::top

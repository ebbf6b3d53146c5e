// The sizes that llama.cpp, Ollama, vLLM and SGLang print as they load a model.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "cli/top/snapshot.hpp"

namespace memprof::top {

struct StartLine;

/// Follows a log line by line, and knows the latest load in it.
class LoadLog {
 public:
  /// vLLM's and SGLang's ranks share a log. `title` is that of the process whose figures are
  /// wanted, as "sglang::scheduler_TP1"; where it has printed none, another rank's stand for them.
  explicit LoadLog(std::string title = "") : title_(std::move(title)) {}

  void add(std::string_view as_saved);

  /// One for each bucket and location that the log names, on one device ("CUDA0") or on all.
  std::vector<Figure> figures(std::string_view device = "") const;
  /// The GGUF that was loaded; or its repository, where the log gives no more.
  Text model() const;
  /// The folder or hub id that vLLM or SGLang last began to load; empty for other logs.
  std::string hub_model() const { return in_server_ ? "" : served_name_; }
  Count context_tokens() const;

 private:
  struct Buffer {
    Bucket bucket = Bucket::weights;
    std::string device;
    double mebibytes = 0;
  };
  /// One file's, in llama.cpp.
  struct Load {
    std::string path;
    Count context_tokens;
    int contexts = 0;
    /// By what tells one buffer from another, so that a line printed again replaces the first.
    std::map<std::string, Buffer> buffers;
    /// llama.cpp rehearses a load to see if it fits, and prints sizes of 0 for the weights.
    bool rehearsal() const;
  };

  void start_server(const StartLine& start, std::string_view line);
  void start_load(std::string_view path);
  void start_context(std::int64_t tokens);
  void add_buffer(std::string_view line);
  void add_sizes(std::string_view line);
  Load& current();
  std::vector<Buffer> buffers() const;

  std::string title_;
  /// A server loads several GGUFs for one model, such as a draft; another program's last one
  /// counts.
  bool in_server_ = false;
  std::string served_name_;
  std::string projector_device_;
  std::vector<Load> loads_;
  /// The other engines' mebibytes: by bucket and device, and then by rank.
  std::map<std::pair<Bucket, std::string>, std::map<std::string, double>> sizes_;
  bool sizes_are_whole_ = false;
};

}  // namespace memprof::top

// Estimates from the model files that a process names. Each file is read once.
#pragma once

#include <variant>

#include "cli/top/llm/server_api.hpp"
#include "cli/top/llm/subject.hpp"
#include "models/architecture/model_spec.hpp"
#include "models/formats/gguf/gguf.hpp"

namespace memprof::top {

class GgufEstimator {
 public:
  /// `path` is as the process sees it.
  void estimate(const Subject& subject, const std::string& path, const ServerFacts& facts,
                Inspection& llm);

 private:
  void add_cache(const Words& arguments, Inspection& llm);

  std::string path_;
  std::optional<Gguf> gguf_;
  /// llama.cpp's answer for these arguments: a figure, or why there is none.
  Words arguments_;
  std::variant<std::string, Figure> cache_;
  std::string problem_;
};

class ConfigEstimator {
 public:
  /// `model` is a folder, or a hub id whose files are in the process's cache.
  void estimate(const Subject& subject, const std::string& model, const ServerFacts& facts,
                Inspection& llm);

 private:
  void load(const Subject& subject, const std::string& model);

  std::string model_;
  std::optional<ModelSpec> spec_;
  std::int64_t checkpoint_bytes_ = 0;
  std::string problem_;
};

}  // namespace memprof::top

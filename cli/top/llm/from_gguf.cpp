// From a GGUF file and llama.cpp's flags.
#include <algorithm>

#include "base/text.hpp"
#include "cli/top/formats/scan.hpp"
#include "cli/top/llm/estimate.hpp"
#include "cli/top/llm/model_files.hpp"
#include "memprof/error.hpp"

namespace memprof::top {
namespace {

Count positive(const Text& text) {
  const Count value = whole_number(text.value_or(""));
  return value > 0 && value < 1 << 30 ? value : Count();
}

/// llama.cpp's switches: the last flag counts, and else the variable.
std::optional<bool> switched(const Subject& subject, std::initializer_list<std::string_view> on,
                             std::initializer_list<std::string_view> off, const char* variable) {
  std::optional<bool> state;
  if (const Text value = subject.option({}, variable)) {
    state = value == "1" || value == "true" || value == "on" || value == "enabled";
  }
  for (const std::string& word : subject.arguments) {
    if (has_flag({word}, on)) state = true;
    if (has_flag({word}, off)) state = false;
  }
  return state;
}

CacheSettings llama_cpp_settings(const Subject& subject, const ServerFacts& facts) {
  CacheSettings settings;
  const Count parallel = positive(subject.option({"-np", "--parallel"}, "LLAMA_ARG_N_PARALLEL"));
  // Left to itself, llama-server makes four slots that share one cache.
  const bool automatic = !parallel && is_llama_server(subject.arguments);
  settings.slots = facts.slots.value_or(parallel.value_or(automatic ? usual_slots : 1));
  settings.unified = automatic || switched(subject, {"-kvu", "--kv-unified"},
                                           {"-no-kvu", "--no-kv-unified"}, "LLAMA_ARG_KV_UNIFIED")
                                      .value_or(false);
  settings.full_windows =
      switched(subject, {"--swa-full"}, {}, "LLAMA_ARG_SWA_FULL").value_or(false);
  settings.micro_batch =
      std::min(positive(subject.option({"-ub", "--ubatch-size"}, "LLAMA_ARG_UBATCH")).value_or(512),
               positive(subject.option({"-b", "--batch-size"}, "LLAMA_ARG_BATCH")).value_or(2048));
  settings.key_type =
      subject.option({"-ctk", "--cache-type-k"}, "LLAMA_ARG_CACHE_TYPE_K").value_or("f16");
  settings.value_type =
      subject.option({"-ctv", "--cache-type-v"}, "LLAMA_ARG_CACHE_TYPE_V").value_or("f16");
  return settings;
}

CacheSettings ollama_settings(const Subject& subject) {
  CacheSettings settings;
  settings.slots = positive(subject.option({"--parallel"}, "OLLAMA_NUM_PARALLEL")).value_or(1);
  settings.key_type = settings.value_type =
      lower_case(subject.option({"--kv-cache-type"}, "OLLAMA_KV_CACHE_TYPE").value_or("f16"));
  return settings;
}

}  // namespace

void GgufEstimator::estimate(const Subject& subject, const std::string& path,
                             const ServerFacts& facts, Inspection& llm) {
  if (path != path_) {
    path_ = path;
    gguf_.reset();
    try {
      gguf_ = read_gguf_parts(subject.proc.reach(subject.pid, path));
    } catch (const InputError& error) {
      problem_ = error.what();
    }
  }
  if (!gguf_) {
    llm.notes.push_back("There is no estimate from the model's file: " + problem_ + '.');
    return;
  }
  const Gguf& gguf = *gguf_;
  if (const auto name = gguf.strings.find("general.architecture"); name != gguf.strings.end()) {
    llm.architecture = name->second;
  }
  if (gguf.tensor_count == 0) {
    llm.notes.emplace_back("There is no estimate from the model's file: it holds no tensors.");
    return;
  }
  llm.figures.push_back(
      {.bucket = Bucket::weights,
       .bytes = gguf.tensor_bytes,
       .basis = std::to_string(gguf.tensor_count) + " tensors in the GGUF header"});

  if (is_python_server(subject.server)) {
    llm.notes.push_back("The KV cache is not estimated: " + llm.server.value_or("") +
                        " does not size it as llama.cpp does.");
    return;
  }
  const bool ollama_runner =
      subject.server == Server::ollama && !is_llama_server(subject.arguments);
  CacheSettings settings =
      ollama_runner ? ollama_settings(subject) : llama_cpp_settings(subject, facts);
  Count tokens = positive(subject.option({"-c", "--ctx-size", "--n-ctx"}, "LLAMA_ARG_CTX_SIZE"));
  if (!tokens) tokens = llm.context_tokens;
  if (!tokens && facts.slot_tokens < 1 << 30 && settings.slots < 1 << 20 && facts.slot_tokens) {
    tokens = *facts.slot_tokens * (settings.unified ? 1 : settings.slots);
  }
  if (!llm.context_tokens) llm.context_tokens = tokens;
  if (!tokens && subject.server == Server::llama_cpp) {
    tokens = gguf.setting("context_length");
    llm.notes.emplace_back(
        "With no -c, the KV estimate is for the model's full context; the server may have chosen "
        "less.");
  }
  settings.context_tokens = tokens.value_or(0);
  estimate_cache(gguf, settings, llm);
  if (subject.option({"-md", "--model-draft", "--spec-draft-model", "-mm", "--mmproj", "--lora"})) {
    llm.notes.emplace_back("The estimates leave out the draft model, projector or adapter.");
  }
}

}  // namespace memprof::top

// From a GGUF file and llama.cpp's flags.

#include "base/text.hpp"
#include "cli/top/formats/scan.hpp"
#include "cli/top/llm/model_files.hpp"
#include "models/runtimes/llama_cpp/cache.hpp"

namespace memprof::top {
namespace {

using llama_cpp::CacheSettings;

Count positive(const Text& text) {
  const Count value = whole_number(text.value_or(""));
  return value > 0 && value < 1 << 30 ? value : Count();
}

void estimate_cache(const Gguf& gguf, const CacheSettings& settings, Inspection& llm) {
  llama_cpp::LlamaCache cache;
  try {
    cache = llama_cpp::llama_cache(gguf, settings);
  } catch (const InputError& error) {
    llm.notes.push_back(std::string("The KV cache is not estimated: ") + error.what() + '.');
    return;
  }
  std::int64_t windowed_layers = 0;
  bool recurrent = false;
  for (const llama_cpp::LayerCache& layer : cache.layers) {
    windowed_layers += layer.windowed && layer.key_bytes > 0 ? 1 : 0;
    recurrent = recurrent || layer.state_bytes > 0;
  }

  std::string basis =
      std::to_string(cache.cells * cache.streams) + " tokens in " + settings.key_type;
  if (settings.value_type != settings.key_type) basis += " and " + settings.value_type;
  if (windowed_layers > 0 && cache.window_cells < cache.cells) {
    basis += "; " + std::to_string(cache.window_cells * cache.streams) + " in the " +
             std::to_string(windowed_layers) + " sliding-window layers";
  }
  if (recurrent) basis += "; with recurrent state";
  if (cache.is_upper_bound) {
    llm.notes.emplace_back(
        "The KV estimate is an upper bound: the header does not say which layers use its window.");
  }
  llm.figures.push_back({.bucket = Bucket::kv_cache, .bytes = cache.bytes, .basis = basis});
}

CacheSettings llama_cpp_settings(const Subject& subject, const ServerFacts& facts) {
  RunnerOptions options = subject.options_in("llama.cpp");
  // Only its server makes several slots by itself.
  if (!is_llama_server(subject.arguments) && setting_of(options, "parallel") == "auto")
    options.settings.erase("parallel");
  CacheSettings settings = llama_cpp::cache_settings({.options = options});
  settings.slots = facts.slots.value_or(settings.slots);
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
  Count tokens = settings.context_tokens > 0 ? settings.context_tokens
                                             : positive(subject.option({"--ctx-size", "--n-ctx"}));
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

// From a GGUF file and llama.cpp's flags.

#include "base/text.hpp"
#include "cli/top/formats/scan.hpp"
#include "cli/top/llm/model_files.hpp"
#include "models/runtimes/llama_cpp/library.hpp"

namespace memprof::top {
namespace {

Count positive(const Text& text) {
  const Count value = whole_number(text.value_or(""));
  return value > 0 && value < 1 << 30 ? value : Count();
}

/// llama-server's, of those that shape the cache.
std::map<std::string, std::string> cache_settings(const Subject& subject,
                                                  const ServerFacts& facts) {
  if (subject.server == Server::ollama && !is_llama_server(subject.arguments)) {
    const std::string type =
        lower_case(subject.option({"--kv-cache-type"}, "OLLAMA_KV_CACHE_TYPE").value_or("f16"));
    return {{"parallel",
             std::to_string(
                 positive(subject.option({"--parallel"}, "OLLAMA_NUM_PARALLEL")).value_or(1))},
            {"cache-type-k", type},
            {"cache-type-v", type}};
  }
  const RunnerOptions options = subject.options_in("llama.cpp");
  std::map<std::string, std::string> settings = {
      {"ubatch-size", std::to_string(options.prefill_chunk.value_or(0))}};
  for (const char* key : {"ctx-size", "parallel", "batch-size", "flash-attn", "cache-type-k",
                          "cache-type-v", "kv-unified", "swa-full"}) {
    if (const std::string value = setting_of(options, key); !value.empty() && value != "auto")
      settings[key] = value;
  }
  // Only its server makes several slots by itself, and those share one cache.
  if (!settings.contains("parallel")) settings["kv-unified"] = "true";
  if (facts.slots || !is_llama_server(subject.arguments))
    settings.emplace("parallel", std::to_string(facts.slots.value_or(1)));
  return settings;
}

}  // namespace

void GgufEstimator::add_cache(const Words& arguments, Inspection& llm) {
  try {
    if (std::exchange(arguments_, arguments) != arguments) {
      const llama_cpp::OutlineFile file(gguf_.value_or(Gguf{}));
      llama_cpp::Question question{arguments};
      question.arguments.insert(question.arguments.end(), {"--fit", "off", "--model", file.path()});
      const llama_cpp::Start start = llama_cpp::Library(fallback_gpu()).start(question);
      Figure figure{.bucket = Bucket::kv_cache,
                    .basis = fmt::format("{} tokens, as llama.cpp lays them out", start.context)};
      for (auto place : start.places)
        figure.bytes += place.buffers["kv_cache"] + place.buffers["recurrent_state"];
      cache_ = figure;
    }
  } catch (const std::runtime_error& error) {
    cache_ = error.what();
  }
  if (const auto* figure = std::get_if<Figure>(&cache_)) return llm.figures.push_back(*figure);
  llm.notes.push_back(
      "llama.cpp gave no estimate of the KV cache: " + std::get<std::string>(cache_) + '.');
}

void GgufEstimator::estimate(const Subject& subject, const std::string& path,
                             const ServerFacts& facts, Inspection& llm) {
  if (path != path_) {
    path_ = path;
    gguf_.reset();
    arguments_.clear();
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
  std::map<std::string, std::string> settings = cache_settings(subject, facts);
  Count tokens = positive(settings["ctx-size"]);
  if (!tokens) tokens = positive(subject.option({"--ctx-size", "--n-ctx"}));
  if (!tokens) tokens = llm.context_tokens;
  if (!tokens && facts.slot_tokens && facts.slot_tokens < 1 << 30)
    tokens = *facts.slot_tokens * (setting_of({.settings = settings}, "kv-unified") == "true"
                                       ? 1
                                       : positive(settings["parallel"]).value_or(1));
  if (!llm.context_tokens) llm.context_tokens = tokens;
  if (!tokens && subject.server == Server::llama_cpp) {
    tokens = gguf.setting("context_length");
    llm.notes.emplace_back(
        "With no -c, the KV estimate is for the model's full context; the server may have chosen "
        "less.");
  }
  if (!tokens) return llm.notes.push_back("The KV cache is not estimated: its context is unknown.");
  settings["ctx-size"] = std::to_string(*tokens);
  Words arguments;
  for (const auto& [key, value] : settings) {
    arguments.push_back((value == "false" ? "--no-" : "--") + key);
    if (value != "true" && value != "false") arguments.push_back(value);
  }
  add_cache(arguments, llm);
  if (subject.option({"-md", "--model-draft", "--spec-draft-model", "-mm", "--mmproj", "--lora"})) {
    llm.notes.emplace_back("The estimates leave out the draft model, projector or adapter.");
  }
}

}  // namespace memprof::top

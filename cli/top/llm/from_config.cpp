// From a Hugging Face config.json and the server's flags.
#include <algorithm>

#include "base/files.hpp"
#include "base/text.hpp"
#include "cli/top/formats/scan.hpp"
#include "cli/top/llm/estimate.hpp"
#include "cli/top/llm/model_files.hpp"
#include "models/formats/config.hpp"
#include "models/formats/hub_cache.hpp"

namespace memprof::top {
namespace {

namespace fs = std::filesystem;

fs::path find_folder(const Subject& subject, const std::string& model) {
  fs::path given = subject.proc.reach(subject.server_pid, model);
  if (is_file(given / "config.json")) return given;
  const auto variable = [&](const char* name) { return subject.option({}, name).value_or(""); };
  const std::string root = subject.option({"--download-dir"}).value_or(hub::cache_folder(variable));
  const hub::Cache cache(subject.proc.reach(subject.server_pid, root), model);
  fs::path snapshot =
      cache.snapshot(cache.resolved(subject.option({"--revision"}).value_or("main")));
  if (is_file(snapshot / "config.json")) return snapshot;
  throw InputError("it is in no folder or hub cache that can be read");
}

/// Some repositories hold the weights twice, so only Transformers' own names count.
std::int64_t safetensors_bytes(const fs::path& folder) {
  std::int64_t bytes = 0;
  std::error_code error;
  for (fs::directory_iterator at(folder, error), end; !error && at != end; at.increment(error)) {
    const std::string name = at->path().filename();
    if (!name.starts_with("model") || !name.ends_with(".safetensors")) continue;
    bytes += static_cast<std::int64_t>(fs::file_size(at->path(), error));
    if (error) return 0;
  }
  return bytes;
}

/// 0 when neither the flags nor the config say.
std::int64_t element_bytes(const Subject& subject, const ModelSpec& spec) {
  const std::string dtype = subject.option({"--dtype", "--torch-dtype"}).value_or("auto");
  if (dtype == "float" || dtype == "float32" || dtype == "fp32") return 4;
  if (dtype == "half" || dtype.ends_with("16")) return 2;
  if (dtype != "auto") return 0;
  // These run an FP32 checkpoint in 16 bits.
  if (is_python_server(subject.server)) return 2;
  if (!spec.checkpoint_dtype) return 0;
  return spec.checkpoint_dtype == Dtype::fp32 ? 4 : 2;
}

std::string bits(std::int64_t bytes) { return " at " + std::to_string(8 * bytes) + " bits"; }

void estimate_pool(const Subject& subject, const ModelSpec& spec, const ServerFacts& facts,
                   std::int64_t element, Inspection& llm) {
  if (has_mixer<LatentAttentionSpec>(spec) || has_mixer<LinearAttentionSpec>(spec)) {
    llm.notes.emplace_back(
        "The KV cache is not estimated: servers differ in how they hold latent or linear "
        "attention.");
    return;
  }
  const std::string type =
      facts.cache_type.value_or(subject.option({"--kv-cache-dtype"}).value_or("auto"));
  const bool one_byte = type.starts_with("fp8") || type.starts_with("int8");
  if (!one_byte && type != "auto" && !type.ends_with("16")) {
    llm.notes.emplace_back("The KV cache is not estimated: its type is unknown.");
    return;
  }
  if (type != "auto") element = one_byte ? 1 : 2;
  // With two kinds of layer, a block belongs to only some of them.
  const bool uniform = std::ranges::all_of(spec.layers, [&](const LayerSpec& layer) {
    return std::get<AttentionSpec>(layer.mixer).window ==
           std::get<AttentionSpec>(spec.layers[0].mixer).window;
  });
  if (facts.pool_tokens && uniform) {
    const double bytes = static_cast<double>(cache_bytes(spec, 1, element)) *
                         static_cast<double>(*facts.pool_tokens);
    llm.figures.push_back({.bucket = Bucket::kv_cache,
                           .bytes = static_cast<std::int64_t>(std::min(bytes, 1e15)),
                           .basis = "the server's pool of " + std::to_string(*facts.pool_tokens) +
                                    " tokens" + bits(element)});
  } else if (llm.context_tokens) {
    llm.figures.push_back({.bucket = Bucket::kv_cache,
                           .bytes = cache_bytes(spec, *llm.context_tokens, element),
                           .basis = "one sequence of " + std::to_string(*llm.context_tokens) +
                                    " tokens" + bits(element)});
    llm.notes.emplace_back("The KV estimate is for one sequence; a server's pool holds several.");
  } else {
    llm.notes.emplace_back("The KV cache is not estimated: the context size is unknown.");
  }
}

/// vLLM reads 8k as 8000 and 8K as 8192.
Count context_flag(const Subject& subject) {
  std::string text = subject
                         .option({"--max-model-len", "--context-length", "--max-total-tokens",
                                  "--max-seq-len", "--max-length"})
                         .value_or("");
  const std::int64_t scale = text.ends_with('k') ? 1000 : text.ends_with('K') ? 1024 : 1;
  if (scale > 1) text.pop_back();
  const Count tokens = whole_number(text);
  return tokens && *tokens > 0 && *tokens <= largest_context ? Count(*tokens * scale) : Count();
}

}  // namespace

void ConfigEstimator::load(const Subject& subject, const std::string& model) {
  model_ = model;
  spec_.reset();
  checkpoint_bytes_ = 0;
  try {
    const fs::path folder = find_folder(subject, model);
    checkpoint_bytes_ = safetensors_bytes(folder);
    spec_ = parse_config(read_text(folder / "config.json", largest_config_bytes));
  } catch (const InputError& error) {
    problem_ = error.what();
  }
}

void ConfigEstimator::estimate(const Subject& subject, const std::string& model,
                               const ServerFacts& facts, Inspection& llm) {
  if (model != model_) load(subject, model);
  llm.context_tokens = facts.slot_tokens ? facts.slot_tokens : context_flag(subject);
  const std::int64_t element = spec_ ? element_bytes(subject, *spec_) : 0;
  const bool quantises = subject.option({"--quantization", "--quantize"}) ||
                         has_flag(subject.arguments, {"--load-in-4bit", "--load-in-8bit"}) ||
                         (subject.server == Server::vllm && subject.option({"-q"}));
  if (!spec_ || element == 0) {
    llm.notes.push_back("There is no estimate from config.json: " +
                        (spec_ ? "the dtype is unknown" : problem_) + '.');
    if (checkpoint_bytes_ == 0) return;
    llm.figures.push_back({.bucket = Bucket::weights,
                           .bytes = checkpoint_bytes_,
                           .basis = "the size of the safetensors files, as stored"});
    return;
  }
  const ModelSpec& spec = *spec_;
  llm.architecture = spec.architecture;
  // Files far below 16 bits a parameter are quantised, whatever the config says.
  const bool stored = spec.stored || 2 * checkpoint_bytes_ < 3 * count_parameters(spec);
  if (stored && checkpoint_bytes_ > 0) {
    llm.figures.push_back({.bucket = Bucket::weights,
                           .bytes = checkpoint_bytes_,
                           .basis = "the size of the safetensors files, as stored"});
  } else if (spec.stored) {
    llm.notes.emplace_back(
        "The weights are not estimated: they are quantised, and their files cannot be read.");
  } else if (quantises) {
    llm.notes.emplace_back("The weights are not estimated: they are quantised as they load.");
  } else {
    const std::int64_t parameters = count_parameters(spec);
    llm.figures.push_back({.bucket = Bucket::weights,
                           .bytes = parameters * element,
                           .basis = std::to_string(parameters) + " parameters" + bits(element)});
  }
  estimate_pool(subject, spec, facts, element, llm);
  const Text ranks = subject.option({"-tp", "--tensor-parallel-size", "--tp-size", "--tp"});
  const Text stages = subject.option({"-pp", "--pipeline-parallel-size", "--pp-size"});
  if (ranks.value_or("1") != "1" || stages.value_or("1") != "1") {
    llm.notes.emplace_back("The estimates are for the whole model, which several processes share.");
  }
  llm.notes.insert(llm.notes.end(), spec.notes.begin(), spec.notes.end());
}

}  // namespace memprof::top

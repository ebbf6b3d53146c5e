// From a Hugging Face config.json and the server's flags.
#include <algorithm>

#include "base/files.hpp"
#include "cli/top/formats/scan.hpp"
#include "cli/top/llm/model_files.hpp"
#include "models/formats/config.hpp"
#include "models/formats/hub_cache.hpp"

namespace memprof::top {
namespace {

namespace fs = std::filesystem;

constexpr double most_bytes = 1e15;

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
  if (const Text dtype = subject.option({"--dtype", "--torch-dtype"}); dtype && dtype != "auto") {
    return dtype->ends_with("16") || dtype == "half"    ? 2
           : dtype->ends_with("32") || dtype == "float" ? 4
                                                        : 0;
  }
  // These run an FP32 checkpoint in 16 bits.
  if (is_python_server(subject.server)) return 2;
  if (!spec.checkpoint_dtype) return 0;
  return float_bytes_of(*spec.checkpoint_dtype);
}

std::string bits(std::int64_t bytes) { return " at " + std::to_string(8 * bytes) + " bits"; }

void estimate_pool(const Subject& subject, const ModelSpec& spec, const ServerFacts& facts,
                   std::int64_t element, Inspection& llm) {
  const std::string type =
      facts.cache_type.value_or(subject.option({"--kv-cache-dtype"}).value_or("auto"));
  const bool one_byte = type.starts_with("fp8") || type.starts_with("int8");
  if (!one_byte && type != "auto" && !type.ends_with("16")) {
    llm.notes.emplace_back("The KV cache is not estimated: its type is unknown.");
    return;
  }
  if (type != "auto") element = one_byte ? 1 : 2;
  // With two kinds of layer, a block belongs to only some of them.
  const auto layout = [&](const LayerSpec& layer) {
    return cache_layout(layer.mixer, element, KvDtype::model);
  };
  const bool uniform =
      std::ranges::count(spec.layers, layout(spec.layers[0]), layout) == std::ssize(spec.layers);
  const auto add = [&](const char* what, std::int64_t tokens, double bytes) {
    llm.figures.push_back({.bucket = Bucket::kv_cache,
                           .bytes = std::llround(std::min(bytes, most_bytes)),
                           .basis = what + std::to_string(tokens) + " tokens" + bits(element)});
  };
  if (const Count tokens = facts.pool_tokens; tokens && uniform) {
    add("the server's pool of ", *tokens,
        cache_bytes(spec, 1, element, KvDtype::model) * real(*tokens));
  } else if (const Count context = llm.context_tokens) {
    add("one sequence of ", *context, cache_bytes(spec, *context, element, KvDtype::model));
    llm.notes.emplace_back("The KV estimate is for one sequence; a server's pool holds several.");
  } else {
    llm.notes.emplace_back("The KV cache is not estimated: the context size is unknown.");
  }
}

Count context_flag(const Subject& subject) {
  const Text other =
      subject.option({"--context-length", "--max-total-tokens", "--max-seq-len", "--max-length"});
  const Count tokens =
      other ? whole_number(*other) : counted_setting(subject.options_in("vllm"), "max-model-len");
  return tokens > 0 && tokens <= largest_context ? tokens : Count();
}

}  // namespace

void ConfigEstimator::load(const Subject& subject, const std::string& model) {
  model_ = model;
  spec_.reset();
  checkpoint_bytes_ = 0;
  try {
    const fs::path folder = find_folder(subject, model);
    checkpoint_bytes_ = safetensors_bytes(folder);
    spec_ = parse_footprint(read_text(folder / "config.json", largest_config_bytes));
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
  const Figure as_stored{.bucket = Bucket::weights,
                         .bytes = checkpoint_bytes_,
                         .basis = "the size of the safetensors files, as stored"};
  if (!spec_ || element == 0) {
    llm.notes.push_back("There is no estimate from config.json: " +
                        (spec_ ? "the dtype is unknown" : problem_) + '.');
    if (checkpoint_bytes_ > 0) llm.figures.push_back(as_stored);
    return;
  }
  const ModelSpec& spec = *spec_;
  llm.architecture = spec.architecture;
  // Files far below 16 bits a parameter are quantised, whatever the config says.
  const bool stored = spec.stored || 2 * checkpoint_bytes_ < 3 * count_parameters(spec);
  if (stored && checkpoint_bytes_ > 0) {
    llm.figures.push_back(as_stored);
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
  const Text ranks = subject.option({"--tp-size", "--tp"});
  const Text stages = subject.option({"-pp", "--pipeline-parallel-size", "--pp-size"});
  if (subject.options_in("vllm").tp > 1 || ranks.value_or("1") != "1" ||
      stages.value_or("1") != "1") {
    llm.notes.emplace_back("The estimates are for the whole model, which several processes share.");
  }
  llm.notes.insert(llm.notes.end(), spec.notes.begin(), spec.notes.end());
}

}  // namespace memprof::top

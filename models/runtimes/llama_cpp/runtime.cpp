// The runtime `llama.cpp`: the buffers that llama-server makes for a GGUF model, by rule.
#include <fmt/format.h>

#include "models/formats/config.hpp"
#include "models/runtimes/llama_cpp/buffers.hpp"
#include "models/runtimes/llama_cpp/source.hpp"
#include "models/runtimes/options.hpp"
#include "profile/finalise.hpp"

namespace memprof::llama_cpp {
namespace {

/// LLAMA_MAX_SEQ.
constexpr std::int64_t most_sequences = 256;
constexpr std::int64_t largest_ubatch = 65536;
constexpr std::int64_t small_ubatch = 256;
/// common_params' defaults: -b, to which the ubatch is cut, --fit-target and --fit-ctx.
constexpr std::int64_t usual_logical_batch = 2048;
constexpr std::int64_t usual_fit_margin_mib = 1024;
constexpr std::int64_t usual_least_context = 4096;

const FlagTable& flag_table() {
  static const FlagTable table(
#include "embedded/flags.json.inc"
  );
  return table;
}

/// Moves a command's settings into the options that stand for them.
RunnerOptions with_settings_as_options(RunnerOptions options) {
  const auto take = [&](const char* key, const char* usual) {
    const auto found = options.settings.extract(key);
    return found ? found.mapped() : usual;
  };
  if (take("flash-attn", "") == "off") options.attention = Attention::eager;
  if (!options.gpu_layers) options.gpu_layers = counted_setting(options, "gpu-layers");
  take("gpu-layers", "");
  const std::string type = take("cache-type-k", "f16");
  if (take("cache-type-v", "f16") != type || (type != "f16" && type != "q8_0" && type != "q4_0"))
    throw InputError(unmodelled("any -ctk and -ctv but both f16, both q8_0 or both q4_0"));
  if (type != "f16" && options.kv_dtype == KvDtype::model) set_option(options, "kv_dtype", type);
  return settled(options);
}

std::string ollama_remark(const Workload& workload, const CacheSettings& cache) {
  return fmt::format(
      "For Ollama, set OLLAMA_NUM_PARALLEL={} OLLAMA_FLASH_ATTENTION={:d}{}, and the parameters "
      "num_ctx {}, num_gpu {}{}.",
      cache.slots, cache.flash_attention,
      cache.key_type != "f16" ? " OLLAMA_KV_CACHE_TYPE=" + cache.key_type : "", workload.context,
      workload.options.gpu_layers.value_or(0),
      cache.micro_batch != usual_ubatch ? fmt::format(", num_batch {}", cache.micro_batch) : "");
}

class Model : public LoadedModel {
 public:
  explicit Model(const Request& asked) : LoadedModel(asked) {
    Workload workload{.dtype = Dtype::stored,
                      .context = cell_step,
                      .options = with_settings_as_options(request.options)};
    RunnerOptions& options = workload.options;
    for (const std::int64_t batch : request.batches)
      check_range("--batch", batch, 1, most_sequences);
    const CacheSettings cache = cache_settings(workload);
    check_range("--parallel", cache.slots, 1, most_sequences);
    check_range("--ubatch", cache.micro_batch, 1, largest_ubatch);
    check_range("--gpu-layers", options.gpu_layers.value_or(0), 0, largest_context);
    try {
      source_ = load_gguf_source(request);
      checked_settings(source_.gguf, workload);
    } catch (const InputError& error) {
      throw InputError(
          fmt::format("cannot size {} for llama.cpp: {}", in_quotes(request.model), error.what()));
    }
    info = source_.info;
    all_layers = all_gpu_layers(source_.gguf);
    if (source_.path.empty()) notes.push_back(fmt::format("From the header of {}.", request.model));
    if (options.gpu_layers >= all_layers) options.gpu_layers.reset();

    const std::int64_t limit = info.max_context.value_or(0);
    if (!options.settings.contains("ctx-size")) {
      note_usual_slots(options);
      add_workloads(workload, default_contexts(limit, cell_step / 2));
      return;
    }
    const auto given = counted_setting(options, "ctx-size");
    choose_self_fit(given.has_value());
    options.settings["ctx-size"] = std::to_string(given.value_or(limit));
    add_workloads(workload,
                  {std::clamp<std::int64_t>(
                      given.value_or(limit) / (cache.unified ? 1 : cache.slots), 1, limit)});
  }

  Target start(const DeviceChoice& device, const JobCallbacks&) const override {
    return {.size = std::bind_front(&Model::size, this, std::get<Gpu>(device))};
  }

  std::vector<Change> changes(const Run& baseline) const override {
    const Workload workload = baseline.workload.value_or(Workload{});
    const RunnerOptions& options = workload.options;
    std::vector<Change> changes;
    if (baseline.memory.pool_users.value_or(workload.batch) < workload.batch) {
      changes.push_back({.action = "a slot of this context for each user",
                         .flags = {"--batch", std::to_string(workload.batch)},
                         .apply = [](Workload& w) {
                           w.options.settings["parallel"] = std::to_string(w.batch);
                           w.options.settings.erase("ctx-size");
                         }});
    }
    const Change trimmed = trimmed_length(workload.context);
    if (cache_settings(changed(workload, trimmed)).context_tokens <
        cache_settings(workload).context_tokens)
      changes.push_back(trimmed);
    if (options.attention != Attention::fused)
      changes.push_back(option_change("flash attention", "attention", "fused"));
    if (options.prefill_chunk > small_ubatch) {
      changes.push_back(
          option_change(fmt::format("a ubatch of {}, which slows prompts", small_ubatch),
                        "prefill_chunk", std::to_string(small_ubatch)));
    }
    if (options.kv_dtype == KvDtype::model)
      changes.push_back(option_change("a Q8_0 KV cache", "kv_dtype", "q8_0", Harm::cache_8bit));
    return changes;
  }

 private:
  void note_usual_slots(const RunnerOptions& options) {
    const std::int64_t extra = usual_slots_extra_bytes(source_.gguf, options);
    if (extra <= 0 || std::ranges::count(request.batches, 1) == 0) return;
    notes.push_back(fmt::format(
        "Batch 1 is llama-server -np 1. Without -np it makes {} slots, and needs up to {} more.",
        usual_slots, format_size(extra)));
  }

  /// As llama_params_fit, which changes only what the command leaves open.
  void choose_self_fit(bool has_context) {
    const RunnerOptions& options = request.options;
    const bool offloads = setting_of(options, "gpu-layers") == "auto" && !options.gpu_layers;
    if (setting_of(options, "fit") == "off" || (has_context && !offloads)) return;
    self_fit = {
        .margin_bytes = counted_setting(options, "fit-target").value_or(usual_fit_margin_mib) * mib,
        .offloads = offloads};
    if (!has_context)
      self_fit->least_context = counted_setting(options, "fit-ctx").value_or(usual_least_context);
  }

  Outcome size(const Gpu& gpu, const Workload& workload, const Trial& trial) const {
    Outcome outcome{.run = run_by_rule(gpu, workload)};
    Run& run = outcome.run;
    run.label = fmt::format("batch {}, context {}", workload.batch, workload.context);
    const CacheSettings cache = checked_settings(source_.gguf, workload);
    add_buffers(run, source_.gguf, workload);
    for (const Finding& finding : source_.findings) add_finding(run, finding);
    run.memory.outside_allocator_bytes = gpu.outside_allocator_bytes;
    explain(run, {"time", "bound"}, "memprof has no curves for llama.cpp's kernels");

    if (trial.purpose == Purpose::answer) run.notes.push_back(ollama_remark(workload, cache));
    outcome.deployment = deployment_of(workload, cache);
    if (!workload.options.settings.contains("parallel")) return outcome;
    const std::int64_t contexts = cache.context_tokens / workload.context;
    outcome.users = cache.unified || contexts >= cache.slots ? std::min(contexts, cache.slots) : 0;
    if (workload.batch > outcome.users) {
      run.status = Status::out_of_memory;
      run.error =
          fmt::format("Its -c and -np hold {} at this context", counted(*outcome.users, "user"));
    }
    return outcome;
  }

  Deployment deployment_of(const Workload& workload, const CacheSettings& cache) const {
    Deployment deployment{.model = source_.path, .options = workload.options};
    if (source_.path.empty()) {
      const std::vector<std::string> parts = split_at(info.name, ':');
      const bool names_file = parts.back().ends_with(".gguf");
      deployment.model = names_file ? parts[0] : info.name;
      deployment.model_setting = "hf-repo";
      if (names_file) deployment.file = parts.back();
    }
    auto& settings = deployment.options.settings;
    settings["ctx-size"] = std::to_string(cache.context_tokens);
    settings.emplace("parallel", std::to_string(cache.slots));
    settings["gpu-layers"] =
        std::to_string(workload.options.gpu_layers.value_or(all_layers.value_or(0)));
    settings["flash-attn"] = cache.flash_attention ? "on" : "off";
    settings["cache-type-k"] = settings["cache-type-v"] = cache.key_type;
    if (cache.micro_batch > usual_logical_batch)
      settings.emplace("batch-size", std::to_string(cache.micro_batch));
    return deployment;
  }

  GgufSource source_;
};

}  // namespace

extern "C" const bool memprof_runtime_llama_cpp = add_runtime(
    {.keys = {"llama.cpp", "llama-cpp", "llama_cpp", "llamacpp", "ollama"},
     .name = "llama.cpp",
     .description = "llama-server on CUDA",
     .versions = {{"b7880"}},
     .takes = "--dtype=stored --kv-cache=static --kv-dtype=q8_0 --kv-dtype=q4_0 --attention=fused "
              "--attention=eager --prefill-chunk --ubatch --gpu-layers",
     .limits =
         ". The file fixes the weights' types, and the rules are for one card that --gpu names",
     .format = ModelFormat::gguf,
     .batch_noun = "slot",
     .follows_rules = true,
     .flags = flag_table,
     .load = [](const Request& request) -> std::unique_ptr<LoadedModel> {
       return std::make_unique<Model>(request);
     }});

}  // namespace memprof::llama_cpp

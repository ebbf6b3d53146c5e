// The runtime `sglang`: how it reads a request, and the command that it writes.
#include <fmt/format.h>

#include "base/text.hpp"
#include "models/runtimes/sglang/model.hpp"
#include "models/runtimes/sglang/start.hpp"

namespace memprof::sglang {
namespace {

using pooled::Drafter;

constexpr const char* takes =
    "--runtime --dtype --new-tokens --repeats --engine --python --tp --kv-cache=static "
    "--kv-dtype=fp8 --prefill-chunk --pp --dp --ep "
    "--gpu-memory-utilization --max-num-seqs --max-num-batched-tokens --enforce-eager";

constexpr std::int64_t largest_adapter_rank = 512;
/// Any free one would do.
constexpr int meeting_port = 20000;
constexpr std::int64_t most_guesses = 256;
constexpr double largest_state_ratio = 1000;
constexpr std::array removed_flags = {"--disable-cuda-graph", "--enable-dp-attention"};
constexpr const char* last_before_removal = "0.5.23";
/// Their pools have configurators of their own.
constexpr const char* unmodelled_families = "deepseek_v4 deepseek_ref minimax_m3";

const FlagTable& flag_table() {
  static const FlagTable table(
#include "embedded/flags.json.inc"
      , dialect());
  return table;
}

void check_ranges(const RunnerOptions& options) {
  if (options.max_num_seqs)
    check_range("--max-running-requests", *options.max_num_seqs, 1, most_batch);
  if (options.prefill_chunk && options.prefill_chunk != unchunked)
    check_range("--chunked-prefill-size", *options.prefill_chunk, 1, largest_context);
  if (const auto share = options.gpu_memory_utilization; share && (*share <= 0 || *share > 1))
    throw InputError("--mem-fraction-static must be above 0 and up to 1");
  const auto check = [&](std::string_view keys, std::int64_t least, std::int64_t most) {
    for (const std::string& key : split_at(keys, ' '))
      check_range("--" + key, counted_setting(options, key).value_or(least), least, most);
  };
  check("context-length max-prefill-tokens", 2, largest_context);
  check("max-total-tokens", 2, INT32_MAX);
  check(
      "page-size cuda-graph-max-bs cuda-graph-max-bs-decode cuda-graph-max-bs-prefill "
      "max-loras-per-batch max-mamba-cache-size nnodes",
      1, most_batch);
  check("speculative-num-steps speculative-eagle-topk speculative-num-draft-tokens", 1,
        most_guesses);
  check("max-lora-rank", 1, largest_adapter_rank);
  if (const std::string text = setting_of(options, "mamba-full-memory-ratio"); !text.empty()) {
    char* end = nullptr;
    const double ratio = std::strtod(text.c_str(), &end);
    if (*end != 0 || !std::isnormal(ratio) || ratio < 0 || ratio > largest_state_ratio)
      throw InputError(fmt::format("--mamba-full-memory-ratio must be above 0 and up to {}",
                                   largest_state_ratio));
  }
  if (const std::int64_t machines = counted_setting(options, "nnodes").value_or(1);
      tp_size(options) * options.pp % machines != 0)
    throw InputError(fmt::format("--nnodes {} must divide --tp-size times --pp-size", machines));
}

void check_modelled(const RunnerOptions& options, const ModelSpec& model) {
  const auto refuse = [](const std::string& what) {
    throw InputError(unmodelled(what) + "; --engine installed asks your own SGLang");
  };
  const Drafter drafter = speculation_of(model, options).drafter;
  if (is_among(model, unmodelled_families)) refuse("SGLang's pools for " + model.architecture);
  if (shares_experts(options) && !has_experts(model))
    refuse("DP attention for a model without experts");
  if (drafter != Drafter::none && options.pp > 1) refuse("speculation in a pipeline");
  if (has_adapters(options) && !(options.settings.contains("max-lora-rank") &&
                                 options.settings.contains("lora-target-modules"))) {
    throw InputError(
        "memprof does not read adapters, so the command needs --max-lora-rank and "
        "--lora-target-modules");
  }
  if (const std::string format = setting_of(options, "quantization");
      !model.stored && !format.empty() && format != "fp8")
    refuse("--quantization " + format + " for an unquantised checkpoint");
}

/// A command with one of the REMOVED_FLAGS is for an earlier release than 1.0.
std::optional<std::string> version_for(const Request& request) {
  const auto& given = request.options.runtime_version;
  for (const char* flag : removed_flags) {
    if (std::ranges::count(request.arguments, flag) == 0) continue;
    if (!given) return last_before_removal;
    if (version_order(*given) > version_order(last_before_removal))
      throw InputError(fmt::format("SGLang {} has no flag {}", printable(*given), flag));
  }
  return given;
}

std::vector<RuntimeVersion> version_names() {
  std::vector<RuntimeVersion> names;
  for (const Version& version : versions()) names.push_back({version.name});
  return names;
}

/// Without experts there is nothing to share, so memprof's --dp is SGLang's plain --dp-size.
void name_replicas(RunnerOptions& options, const ModelSpec& model) {
  if (options.dp > 1 && !has_experts(model) && !options.settings.contains("attn-dp-size"))
    options.settings.emplace("dp-size", std::to_string(options.dp));
}

}  // namespace

Model::Model(const Request& asked)
    : pooled::Model(asked, takes), image_factor_(image_factor(source.config)) {
  sequences_flag = "--max-running-requests";
  const ModelSpec& model = source.spec;
  RunnerOptions options = request.options;
  name_replicas(options, model);
  check_ranges(options);
  if (!installed) check_modelled(options, model);
  Dtype own = usual_dtype();
  if (const std::string floats = setting_of(options, "dtype"); !floats.empty() && !model.stored)
    own = parse_name<Dtype>(floats, "--dtype");
  if (!model.stored && setting_of(options, "quantization") == "fp8") own = Dtype::fp8;

  const std::int64_t length =
      counted_setting(options, "context-length").value_or(model.max_context);
  if (!request.contexts.empty() && std::ranges::max(request.contexts) > length &&
      length < model.max_context)
    throw InputError(fmt::format("--context is past the command's --context-length of {}", length));

  std::vector<std::string> others;
  for (const Dtype dtype : dtypes(own)) {
    if (dtype == Dtype::fp32) throw InputError(unmodelled("SGLang in FP32"));
    const bool stays = model.stored && !is_quantized(dtype);
    if (!stays && dtype != Dtype::stored) others.push_back(name_of(dtype));
    Workload workload = workload_in(dtype, stays || dtype == Dtype::stored);
    name_replicas(workload.options, model);
    if (const auto version = version_for(request);
        !installed && !request.options.runtime_version && version)
      workload.options.runtime_version = version;
    auto& settings = workload.options.settings;
    if (settings.contains("context-length")) settings["context-length"] = std::to_string(length);
    if (!request.dtypes.empty()) {
      settings.erase("dtype");
      settings.erase("quantization");
    }
    add_workloads(workload, {std::min(length, model.max_context)});
  }
  note_format_set_aside(others);
}

pooled::Rules Model::rules(const Gpu& gpu) const {
  // A large model takes long to copy, and a search seldom changes what is loaded.
  return [this, gpu, loaded_for = Workload(), loaded = std::shared_ptr<const Loaded>()](
             const Workload& workload, const Gpu& card) mutable -> pooled::Start {
    Workload loading{.dtype = workload.dtype, .options = workload.options};
    loading.options.max_num_seqs = loading.options.prefill_chunk = std::nullopt;
    if (!loaded || loading != loaded_for)
      loaded = std::make_shared<Loaded>(load(source, draft, workload, gpu));
    loaded_for = loading;
    Start start = start_by_rule(*loaded, resolve(loaded->whole, image_factor_, workload, gpu),
                                workload, card);
    start.serving.share = {loaded, &loaded->timed};
    start.serving.draft = {loaded, &loaded->draft};
    return start;
  };
}

Deployment Model::deployment_of(const Workload& workload, const Gpu&) const {
  Deployment deployment = named_deployment(workload);
  auto& settings = deployment.options.settings;
  settings["context-length"] = std::to_string(context_length(workload));
  if (const std::int64_t gpus = tp_size(workload.options) * workload.options.pp;
      gpus > gpus_in_a_machine)
    settings.emplace("nnodes", std::to_string(machines_for(gpus)));
  const Dtype dtype = workload.dtype;
  if ((dtype == Dtype::fp16 || dtype == Dtype::bf16) && dtype != source.spec.checkpoint_dtype)
    settings.emplace("dtype", name_of(dtype));
  if (dtype == Dtype::fp8) settings.emplace("quantization", "fp8");
  return deployment;
}

extern "C" const bool memprof_runtime_sglang = add_runtime(
    {.keys = {"sglang"},
     .name = "SGLang",
     .description = "`sglang serve`",
     .versions = version_names(),
     .takes = takes,
     .batch_noun = "user",
     .follows_rules = true,
     .has_pool = true,
     .node_flags =
         [](std::int64_t rank, const std::string& first) {
           return fmt::format("--node-rank {} --dist-init-addr {}:{}", rank, first, meeting_port);
         },
     .draft_of = draft_named,
     .flags = flag_table,
     .load = [](const Request& request) -> std::unique_ptr<LoadedModel> {
       return std::make_unique<Model>(request);
     }});

}  // namespace memprof::sglang

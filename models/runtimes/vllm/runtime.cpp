// The runtime `vllm`: how it reads a request, and the command that it writes.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "models/runtimes/vllm/model.hpp"
#include "models/runtimes/vllm/start.hpp"

namespace memprof::vllm {
namespace {

/// EngineArgs.get_batch_defaults: the cards that get more sequences and a larger step.
constexpr std::int64_t large_card_bytes = 70 * gib;
constexpr std::int64_t largest_card_bytes = 160 * gib;
/// LoRAConfig's MaxLoRARanks.
constexpr std::array adapter_ranks = {1, 8, 16, 32, 64, 128, 256, 320, 512};

constexpr const char* takes =
    "--runtime --dtype --new-tokens --repeats --engine --python --tp --kv-cache=static "
    "--kv-dtype=fp8 --prefill-chunk --pp --dp --ep "
    "--gpu-memory-utilization --max-num-seqs --max-num-batched-tokens --enforce-eager";

void check_settings(const RunnerOptions& options, const ModelSpec& model) {
  if (options.max_num_seqs) check_range("--max-num-seqs", *options.max_num_seqs, 1, most_batch);
  if (options.prefill_chunk)
    check_range("--max-num-batched-tokens", *options.prefill_chunk, 1, largest_context);
  if (const auto share = options.gpu_memory_utilization; share && (*share <= 0 || *share > 1))
    throw InputError("--gpu-memory-utilization must be above 0 and up to 1");
  for (const char* key : {"max-model-len", "block-size"})
    check_range(std::string("--") + key, counted_setting(options, key).value_or(2), 2,
                largest_context);
  if (const auto [slots, rank] = adapter_slots(options); slots + rank > 0) {
    check_range("--max-loras", slots, 1, most_batch);
    check_range("--max-cpu-loras", counted_setting(options, "max-cpu-loras").value_or(slots), slots,
                largest_context);
    if (std::ranges::count(adapter_ranks, rank) == 0)
      throw InputError(fmt::format("--max-lora-rank is one of {}", fmt::join(adapter_ranks, ", ")));
  }
  check_range("--data-parallel-size-local",
              counted_setting(options, "data-parallel-size-local").value_or(0), 0, options.dp);
  if (const auto machines = counted_setting(options, "nnodes");
      machines && (*machines == 0 || options.gpus() % *machines != 0))
    throw InputError(fmt::format("--nnodes must divide the server's {} GPUs", options.gpus()));
  if (setting_of(options, "quantization") == "bitsandbytes" && !model.stored)
    throw InputError(unmodelled("--quantization bitsandbytes for an unquantised checkpoint"));
}

std::vector<RuntimeVersion> version_names() {
  std::vector<RuntimeVersion> names;
  for (const Version& version : versions()) names.push_back({version.name});
  return names;
}

}  // namespace

const FlagTable& flag_table() {
  static const FlagTable table(
#include "embedded/flags.json.inc"
  );
  return table;
}

Model::Model(const Request& asked) : pooled::Model(asked, takes) {
  sequences_flag = "--max-num-seqs";
  const ModelSpec& model = source.spec;
  const RunnerOptions& options = request.options;
  check_settings(options, model);
  if (model.vision_parameters > 0 && !installed)
    notes.push_back(fmt::format(
        "Its vision tower has {} M parameters, which {}.",
        format_figure(real(model.vision_parameters) / 1e6),
        takes_text_alone(model, options)
            ? "a server for text alone leaves out"
            : "count among the weights, unquantised. vLLM tries its largest image or video as it "
              "starts, at the processor's usual limits; --language-model-only avoids both"));
  Dtype own = usual_dtype();
  if (const std::string floats = setting_of(options, "dtype"); !floats.empty()) {
    if (!model.stored) own = parse_name<Dtype>(floats, "--dtype");
  } else if (request.dtypes.empty() && own != own_dtype(model)) {
    notes.emplace_back("For an FP32 checkpoint, vLLM's --dtype auto is bf16.");
  }
  if (!model.stored && setting_of(options, "quantization").starts_with("fp8")) own = Dtype::fp8;

  const std::int64_t length = counted_setting(options, "max-model-len").value_or(model.max_context);
  if (!request.contexts.empty() && std::ranges::max(request.contexts) > length &&
      length < model.max_context)
    throw InputError(fmt::format("--context is past the command's --max-model-len of {}", length));
  // As its _auto_fit_max_model_len.
  if (setting_of(options, "max-model-len") == "auto")
    least_self_fitted_context = 2 * request.new_tokens;

  std::vector<std::string> others;
  for (const Dtype dtype : dtypes(own)) {
    const bool stays = model.stored && !is_quantized(dtype);
    if (stays) {
      notes.push_back(fmt::format("The weights stay {}: vLLM's --dtype is that of the activations.",
                                  model.stored->name));
    } else if (dtype != Dtype::stored) {
      others.push_back(name_of(dtype));
    }
    Workload workload = workload_in(dtype, stays || dtype == Dtype::stored);
    auto& settings = workload.options.settings;
    if (settings.contains("max-model-len")) settings["max-model-len"] = std::to_string(length);
    if (!request.dtypes.empty())
      std::erase_if(settings, [](const auto& one) {
        return one.first == "dtype" || one.first == "quantization";
      });
    add_workloads(workload, {std::min(length, model.max_context)});
  }
  note_format_set_aside(others);
}

RunnerOptions Model::with_defaults(const Workload& workload, const Gpu& gpu) const {
  RunnerOptions options = workload.options;
  const Version& version = version_of(options);
  const bool large =
      gpu.capacity_bytes >= large_card_bytes && gpu.name.find("A100") == std::string::npos;
  const bool largest = version.has_largest_cards && gpu.capacity_bytes >= largest_card_bytes;
  const std::int64_t tokens = largest ? 16384 : large ? 8192 : 2048;
  const std::int64_t sequences = options.max_num_seqs.value_or(large ? 1024 : 256);
  const std::int64_t chunk =
      options.prefill_chunk.value_or(std::min(tokens, sequences * max_model_len(workload)));
  options.prefill_chunk = chunk;
  options.max_num_seqs = options.max_num_seqs.value_or(std::min(sequences, chunk));
  options.gpu_memory_utilization = options.gpu_memory_utilization.value_or(version.utilization);
  return options;
}

pooled::Rules Model::rules(const Gpu& gpu) const {
  // A large model takes long to copy, and a search seldom changes what is loaded.
  return [this, gpu, loaded_for = Workload(), pipeline = std::shared_ptr<const Pipeline>()](
             Workload workload, const Gpu& card) mutable -> pooled::Start {
    Workload loading = workload;
    loading.batch = 1;
    loading.options.max_num_seqs = loading.options.prefill_chunk = std::nullopt;
    if (!pipeline || loading != loaded_for)
      pipeline = std::make_shared<Pipeline>(load_pipeline(source, draft, loading, gpu));
    loaded_for = loading;
    workload.options = with_defaults(workload, gpu);
    Start start = start_by_rule(*pipeline, workload, card);
    start.serving.share = {pipeline, &pipeline->timed};
    start.serving.draft = {pipeline, &pipeline->draft};
    return start;
  };
}

Deployment Model::deployment_of(const Workload& workload, const Gpu& gpu) const {
  Deployment deployment = named_deployment(workload);
  // Its dtype depends on no layer.
  const ModelSpec outline{.architecture = source.spec.architecture,
                          .checkpoint_dtype = source.spec.checkpoint_dtype,
                          .stored = source.spec.stored};
  const Shard shard = load_shard(outline, workload, gpu);
  auto& settings = deployment.options.settings;
  settings["max-model-len"] = std::to_string(max_model_len(workload));
  if (const std::int64_t gpus = workload.options.gpus();
      gpus > gpus_in_a_machine && request.arguments.empty())
    settings.emplace("nnodes", std::to_string(machines_for(gpus)));
  const Dtype floats = shard.floats();
  if (floats == Dtype::fp32 ||
      (workload.dtype != Dtype::stored && floats != shard.share.checkpoint_dtype))
    settings.emplace("dtype", name_of(floats));
  if (workload.dtype == Dtype::fp8) settings.emplace("quantization", "fp8");
  return deployment;
}

extern "C" const bool memprof_runtime_vllm = add_runtime(
    {.keys = {"vllm"},
     .name = "vLLM",
     .description = "`vllm serve`",
     .versions = version_names(),
     .takes = takes,
     .batch_noun = "user",
     .follows_rules = true,
     .has_pool = true,
     .text_only_setting = "language-model-only",
     .node_flags =
         [](std::int64_t rank, const std::string& first) {
           return fmt::format("--node-rank {} --master-addr {}{}", rank, first,
                              rank > 0 ? " --headless" : "");
         },
     .draft_of = [](const RunnerOptions& options) { return speculation_of(options).model; },
     .flags = flag_table,
     .load = [](const Request& request) -> std::unique_ptr<LoadedModel> {
       return std::make_unique<Model>(request);
     }});

}  // namespace memprof::vllm

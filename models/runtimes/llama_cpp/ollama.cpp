// How Ollama starts llama-server, from its 0.30 on. Names are those of its server/sched.go and
// llm/llama_server.go.
#include "models/runtimes/llama_cpp/model.hpp"

namespace memprof::llama_cpp {
namespace {

/// It gives these one slot, whatever OLLAMA_NUM_PARALLEL says.
constexpr const char* one_slot_architectures =
    "mllama qwen3vl qwen3vlmoe qwen35 qwen35moe qwen3next lfm2 lfm2moe nemotron_h nemotron_h_moe";
/// The share of a card's free memory that it lets its own prediction reach.
constexpr double usable_share = 0.8;

/// By the memory of all the cards.
std::int64_t default_context(std::int64_t total_bytes) {
  return total_bytes >= 47 * gib ? 256 * kib : total_bytes >= 23 * gib ? 32 * kib : 4 * kib;
}

/// PredictServerVRAM: the file, and an F16 cache for every layer.
double predicted_bytes(const GgufSource& source, std::int64_t tokens) {
  const auto setting = [&](const char* name) {
    return real(std::max<std::int64_t>(1, source.gguf.setting(name).value_or(1)));
  };
  const double head = setting("embedding_length") / setting("attention.head_count");
  return real(source.gguf.tensor_bytes) +
         2 * setting("block_count") * setting("attention.head_count_kv") * head * real(tokens) * 2;
}

/// automaticGenerationBatch.
std::int64_t automatic_batch(std::int64_t tokens, double predicted, double free) {
  struct Tier {
    std::int64_t batch, above_tokens;
    double share, reserve_bytes;
  };
  for (const Tier& tier :
       {Tier{2048, 32 * kib, 0.6, 2.0 * gib}, {1024, 4 * kib, 0.75, 768.0 * mib}}) {
    if (tokens > tier.above_tokens && predicted <= tier.share * free &&
        predicted + tier.reserve_bytes <= usable_share * free)
      return tier.batch;
  }
  return usual_ubatch;
}

}  // namespace

void add_ollama_settings(const Model& model, const Workload& workload, const Gpu& machine,
                         RunnerOptions& options) {
  const GgufSource& source = model.source;
  const auto parameter = [&](const char* name) {
    const auto found = source.parameters.find(name);
    return found != source.parameters.end() && found->second >= 0 ? std::optional(found->second)
                                                                  : std::nullopt;
  };
  auto& settings = options.settings;
  const bool has_one_slot =
      std::ranges::count(split_at(one_slot_architectures, ' '), source.gguf.architecture()) > 0;
  const std::int64_t slots = has_one_slot ? 1 : workload.batch;
  std::int64_t tokens = slots * workload.context;
  if (settings.contains("ctx-size"))
    tokens =
        slots * std::min(workload.context,
                         parameter("num_ctx").value_or(default_context(machine.capacity_bytes)));
  settings["ctx-size"] = std::to_string(tokens);
  settings["parallel"] = std::to_string(slots);
  if (!options.gpu_layers) options.gpu_layers = parameter("num_gpu");
  settings.emplace("gpu-layers", "auto");
  if (source.projector_bytes > 0)
    settings["fit-target"] = std::to_string(divide_up(source.projector_bytes + gib, mib));
  if (parameter("draft_num_predict") > 0 && source.gguf.setting("nextn_predict_layers") > 0) {
    settings["spec-type"] = "draft-mtp";
    settings["spec-draft-n-max"] = std::to_string(parameter("draft_num_predict").value_or(0));
  }

  // selectLlamaServerPlacement keeps to the roomiest card, if the model seems to fit it.
  const std::vector<Gpu> cards = cards_in(machine);
  const auto free_in = [](const Gpu& gpu) {
    return real(gpu.capacity_bytes - gpu.outside_allocator_bytes);
  };
  const auto roomiest = std::ranges::max_element(cards, {}, free_in);
  const double predicted = predicted_bytes(source, tokens);
  const bool is_alone = predicted <= usable_share * free_in(*roomiest);
  if (is_alone && cards.size() > 1)
    settings["device"] = fmt::format("CUDA{}", roomiest - cards.begin());
  if (!options.prefill_chunk) options.prefill_chunk = parameter("num_batch");
  if (!options.prefill_chunk && options.attention == Attention::fused)
    options.prefill_chunk =
        automatic_batch(tokens, predicted, free_in(is_alone ? *roomiest : machine));
  settings["batch-size"] = std::to_string(options.prefill_chunk.value_or(usual_ubatch));
}

std::string ollama_remark(const Workload& workload, const Start& start, std::int64_t all_layers) {
  const RunnerOptions& options = workload.options;
  return fmt::format(
      "For Ollama, set OLLAMA_NUM_PARALLEL={}{}{}, and the parameters num_ctx {}, num_batch {}{}.",
      workload.batch, options.attention != Attention::fused ? " OLLAMA_FLASH_ATTENTION=0" : "",
      options.kv_dtype != KvDtype::model ? " OLLAMA_KV_CACHE_TYPE=" + name_of(options.kv_dtype)
                                         : "",
      workload.context, start.prompt_tokens,
      // Left to itself, Ollama keeps 1 GiB free.
      options.gpu_layers ? fmt::format(", num_gpu {}", std::min(all_layers, start.gpu_layers))
                         : "");
}

}  // namespace memprof::llama_cpp

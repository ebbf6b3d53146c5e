#include "models/runtimes/sglang/settings.hpp"

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "models/runtimes/vllm/weights.hpp"

namespace memprof::sglang {
namespace {

using pooled::Drafter;

/// handle_gpu_memory_settings and reserve_for_graph_mb, in MiB.
constexpr double fixed_reserve = 512;
constexpr double reserve_a_token = 1.5;
constexpr std::int64_t least_reserved_tokens = 2048;
constexpr double reserve_a_gpu = 128;
constexpr double reserve_a_graph_request = 2;
constexpr double reserve_a_gathered_request = 3;
constexpr double further_reserve_a_gathered_request = 1.5;
constexpr std::int64_t many_graph_requests = 300;
constexpr double reserve_a_prefill_graph = 8;
constexpr double latent_graphs_reserve = 1536;
constexpr double standalone_draft_reserve = 6144;
constexpr double large_card = 60 * 1024;
constexpr double large_card_reserve = 10 * 1024;
constexpr double fraction_steps = 1000;
/// From this --tp-size on, a tier has its wider graphs.
constexpr std::int64_t wide_tp_size = 4;
constexpr std::int64_t usual_max_prefill_tokens = 16384;
/// _handle_eagle_family and _handle_ngram.
constexpr std::int64_t speculating_requests = 48;
constexpr Speculation llama_speculation{.steps = 5, .branches = 4, .tokens = 8};
constexpr Speculation usual_speculation{.steps = 3, .branches = 1, .tokens = 4};
constexpr Speculation ngram_speculation{.steps = 1, .branches = 10, .tokens = 12};
/// _mla_backend_page_constraints.
constexpr std::int64_t kernel_page_tokens = 64;
/// mm_runtime_reservation_gb, and _qwen3vl_hopper_serving_overrides.
constexpr std::int64_t embedding_cache_bytes = 100 * mib;
constexpr std::int64_t feature_pool_bytes = gib;
constexpr std::int64_t busy_feature_pool_bytes = 3 * gib;
constexpr std::int64_t busy_requests = 400;
constexpr std::int64_t most_image_graph_requests = 512;

/// ModelConfig's mm_disabled_models, and multimodal_breakable_cuda_graph_supported_model_archs.
constexpr const char* text_by_default = "gemma3 llama4";
constexpr const char* graphed_with_images = "qwen3_5 muse_glimmer kimi_k25 minimax_m3";
/// disable_breakable_cudagraph_if_incompatible.
constexpr const char* never_graphed = "kimi_linear kimi_k3";
/// is_hybrid_swa_model.
constexpr const char* windowed_families = "gpt_oss llama4 gemma4 mimo_v2 step3p muse_glimmer";
/// _deepseek_family_overrides.
constexpr const char* deepseek_v3_kin = "deepseek_v3 kimi_k2";

/// Sizes from `first` to `last`, so far apart.
struct Sizes {
  std::int64_t first, last, step;
};

std::int64_t sizes_up_to(std::int64_t most, std::initializer_list<Sizes> ranges) {
  std::int64_t count = 0;
  for (const auto& [first, last, step] : ranges)
    count += most < first ? 0 : (std::min(most, last) - first) / step + 1;
  return count;
}

// get_default_attn_backend, and the families' overrides.
std::string attention_for(const ModelSpec& model, const Speculation& speculation, const Gpu& gpu) {
  const bool on_hopper = gpu.compute_capability == vllm::hopper;
  if (has_sparse_latent(model)) return "dsa";
  if (has_mixer<LatentAttentionSpec>(model)) {
    if (!is_blackwell_server(gpu)) return on_hopper ? "fa3" : "triton";
    return is_among(model, deepseek_v3_kin) ? "trtllm_mla" : "flashinfer";
  }
  if (is_among(model, "gemma4")) return is_blackwell_server(gpu) ? "trtllm_mha" : "triton";
  if (speculation.branches == 1 || has_sinks(model)) {
    if (on_hopper) return "fa3";
    if (is_blackwell_server(gpu)) return "trtllm_mha";
  }
  return has_sinks(model) ? "triton" : "flashinfer";
}

class Resolver {
 public:
  Resolver(const ModelSpec& model, const Workload& workload, const Gpu& gpu)
      : model_(model),
        options_(workload.options),
        gpu_(gpu),
        version_(version_of(options_)),
        card_mib_(real(gpu.capacity_bytes / mib)),
        tier_(*std::ranges::find_if(version_.tiers,
                                    [&](const Tier& tier) {
                                      return tier.below_gib == 0 ||
                                             gpu.capacity_bytes < tier.below_gib * gib;
                                    })),
        replicas_(joined_replicas(options_)),
        is_latent_(has_mixer<LatentAttentionSpec>(model)),
        settings_{.version = &version_,
                  .speculation = speculation_of(model, options_),
                  .length = context_length(workload),
                  .requests = options_.max_num_seqs,
                  .kv_dtype = options_.kv_dtype} {}

  Settings all(double image_factor) {
    choose_images();
    choose_attention();
    const std::int64_t chunk = options_.prefill_chunk.value_or(0);
    // Before DP attention divides it.
    const std::int64_t whole_chunk =
        chunk == unchunked
            ? counted_setting(options_, "max-prefill-tokens").value_or(usual_max_prefill_tokens)
        : chunk > 0 ? chunk * replicas_
                    : tier_.step_tokens;
    // PrefillAdder lets one request past --max-prefill-tokens.
    settings_.step_tokens = chunk == unchunked ? std::max(whole_chunk, settings_.length)
                                               : std::max<std::int64_t>(1, whole_chunk / replicas_);
    const std::int64_t graph_requests = largest_decode_graph();
    const std::int64_t graph_tokens = chunk == unchunked ? 0 : largest_prefill_graph(whole_chunk);
    const double reserve = reserve_mib(whole_chunk, graph_requests, graph_tokens);
    settings_.fraction = options_.gpu_memory_utilization.value_or(
        std::round(fraction_steps * (1 - reserve / card_mib_)) / fraction_steps *
        (settings_.takes_images ? image_factor : 1));
    settings_.graph_requests = has_graphs("decode") ? graph_requests : 0;
    settings_.graph_tokens = std::min(graph_tokens, settings_.step_tokens);
    if (settings_.speculation.drafter != Drafter::none && !settings_.requests)
      settings_.requests = std::max<std::int64_t>(1, speculating_requests / replicas_);
    return settings_;
  }

 private:
  bool is_tuned_for_images() const {
    return version_.shares_image_features && is_among(model_, "qwen3_vl") &&
           gpu_.compute_capability == vllm::hopper && card_mib_ >= large_card;
  }

  void choose_images() {
    settings_.takes_images =
        model_.vision_parameters > 0 &&
        (!is_among(model_, text_by_default) || is_set(options_, "enable-multimodal"));
    if (!settings_.takes_images || !version_.reserves_for_images) return;
    const std::string transport = setting_of(options_, "mm-feature-transport");
    const bool is_tuned = is_tuned_for_images();
    const bool on_one_machine = counted_setting(options_, "nnodes").value_or(1) == 1;
    settings_.embedding_bytes = is_tuned ? 0 : embedding_cache_bytes;
    if (transport == "cuda_ipc" || (transport.empty() && is_tuned && on_one_machine)) {
      settings_.feature_bytes =
          is_tuned && options_.max_num_seqs.value_or(0) * replicas_ >= busy_requests
              ? busy_feature_pool_bytes
              : feature_pool_bytes;
    }
  }

  void choose_attention() {
    std::string& attention = settings_.attention = setting_of(options_, "attention-backend");
    if (attention.empty())
      attention =
          is_tuned_for_images() ? "flashinfer" : attention_for(model_, settings_.speculation, gpu_);
    // _attention_backend_fa3_fp8_fallback; and _qwen3_5_hybrid_overrides, which keeps trtllm_mha
    // only for a server that speculates or has no prefix cache.
    const bool keeps_states = is_among(model_, "qwen3_5 qwen3_next") &&
                              !is_set(options_, "disable-radix-cache") &&
                              settings_.speculation.drafter == Drafter::none &&
                              !options_.settings.contains("attention-backend");
    if ((attention == "fa3" && caches_e5m2(options_)) ||
        (attention == "trtllm_mha" && keeps_states))
      attention = "triton";
    const bool is_paged = attention != "flashinfer" && attention != "triton" && attention != "fa3";
    settings_.page_tokens =
        counted_setting(options_, "page-size").value_or(is_paged ? kernel_page_tokens : 1);
    // _dsa_kv_cache_dtype_default.
    if (has_sparse_latent(model_) && gpu_.compute_capability >= vllm::blackwell)
      settings_.kv_dtype = KvDtype::fp8;
  }

  bool has_graphs(const std::string& phase) const {
    return !options_.enforce_eager.value_or(false) &&
           !is_set(options_, "disable-" + phase + "-cuda-graph");
  }

  std::int64_t largest_decode_graph() const {
    for (const char* key : {"cuda-graph-max-bs-decode", "cuda-graph-max-bs"}) {
      if (const auto given = counted_setting(options_, key)) return *given;
    }
    const std::int64_t usual =
        tp_size(options_) < wide_tp_size ? tier_.graph_requests : tier_.wide_graph_requests;
    if (!options_.max_num_seqs || version_.graphs_follow_requests == "never") return usual;
    if (version_.graphs_follow_requests == "always") return *options_.max_num_seqs;
    // expand_multimodal_decode_graph_to_running_limit.
    const std::int64_t requests = *options_.max_num_seqs * replicas_;
    return is_tuned_for_images() && requests <= most_image_graph_requests
               ? requests
               : std::min(usual, requests);
  }

  // apply_cuda_graph_compatibility, which was _handle_piecewise_cuda_graph.
  std::int64_t largest_prefill_graph(std::int64_t chunk) const {
    const bool is_ruled_out = version_.prefill_graphs == "breakable"
                                  ? settings_.takes_images && !is_among(model_, graphed_with_images)
                                  : version_.prefill_graphs == "none" || settings_.takes_images ||
                                        replicas_ > 1 || is_set(options_, "enable-lora");
    if (is_ruled_out || options_.pp > 1 || is_among(model_, never_graphed) ||
        !has_graphs("prefill") || is_set(options_, "disable-piecewise-cuda-graph"))
      return 0;
    return counted_setting(options_, "cuda-graph-max-bs-prefill")
        .value_or(std::min({chunk, is_latent_ ? version_.latent_graph_tokens : chunk,
                            counted_setting(options_, "max-total-tokens").value_or(chunk)}));
  }

  double reserve_mib(std::int64_t chunk, std::int64_t requests, std::int64_t tokens) const {
    double reserve = fixed_reserve +
                     reserve_a_token * real(std::max(chunk, least_reserved_tokens)) +
                     reserve_a_gpu * real(tp_size(options_) * options_.pp);
    if (has_graphs("decode") || version_.prefill_graphs != "breakable")
      reserve += reserve_a_graph_request * real(requests);
    if (replicas_ > 1) {
      reserve += real(requests * replicas_) *
                 (reserve_a_gathered_request +
                  (requests > many_graph_requests ? further_reserve_a_gathered_request : 0));
    }
    if (tokens > 0) {
      reserve += is_latent_ ? latent_graphs_reserve
                            : reserve_a_prefill_graph * real(prefill_graphs(tokens));
    }
    if (card_mib_ > large_card) reserve = std::max(reserve, large_card_reserve);
    const Drafter drafter = settings_.speculation.drafter;
    if (version_.loads_draft_first || drafter == Drafter::none || drafter == Drafter::lookup)
      return reserve;
    return reserve + (drafter == Drafter::model ? standalone_draft_reserve
                                                : real(version_.draft_reserve_mib));
  }

  const ModelSpec& model_;
  const RunnerOptions& options_;
  const Gpu& gpu_;
  const Version& version_;
  double card_mib_;
  const Tier& tier_;
  std::int64_t replicas_;
  bool is_latent_;
  Settings settings_;
};

}  // namespace

bool is_blackwell_server(const Gpu& gpu) {
  return gpu.compute_capability / 10 == vllm::blackwell / 10;
}

bool is_among(const ModelSpec& model, std::string_view families) {
  return std::ranges::any_of(split_at(families, ' '), [&](const std::string& family) {
    return model.architecture.starts_with(family);
  });
}

bool has_sparse_latent(const ModelSpec& model) {
  return std::ranges::any_of(model.layers, [](const LayerSpec& layer) {
    const auto* latent = std::get_if<LatentAttentionSpec>(&layer.mixer);
    return latent != nullptr && latent->sparse != SparseSpec{};
  });
}

bool has_window_pool(const ModelSpec& model, const RunnerOptions& options) {
  return is_among(model, windowed_families) && sliding_window(model) &&
         !is_set(options, "disable-hybrid-swa-memory");
}

std::string draft_named(const RunnerOptions& options) {
  const std::string algorithm = setting_of(options, "speculative-algorithm");
  return algorithm.empty() || algorithm == "NGRAM"
             ? ""
             : setting_of(options, "speculative-draft-model-path");
}

// With _auto_choose_speculative_params. NEXTN is another name for EAGLE.
Speculation speculation_of(const ModelSpec& model, const RunnerOptions& options) {
  const std::string algorithm = setting_of(options, "speculative-algorithm");
  if (algorithm.empty()) return {};
  const Drafter drafter = algorithm == "NGRAM"           ? Drafter::lookup
                          : algorithm == "EAGLE3"        ? Drafter::eagle3
                          : algorithm == "STANDALONE"    ? Drafter::model
                          : draft_named(options).empty() ? Drafter::mtp
                                                         : Drafter::eagle;
  const Speculation& usual = drafter == Drafter::lookup ? ngram_speculation
                             : drafter != Drafter::model && model.architecture == "llama"
                                 ? llama_speculation
                                 : usual_speculation;
  Speculation chosen{
      .drafter = drafter,
      .steps = counted_setting(options, "speculative-num-steps").value_or(usual.steps),
      .branches = counted_setting(options, "speculative-eagle-topk").value_or(usual.branches),
      .tokens = counted_setting(options, "speculative-num-draft-tokens").value_or(usual.tokens)};
  if (drafter != Drafter::lookup && chosen.branches == 1) chosen.tokens = chosen.steps + 1;
  return chosen;
}

// generate_prefill_cuda_graph_batch_sizes.
std::int64_t prefill_graphs(std::int64_t tokens) {
  return sizes_up_to(tokens, {{4, 32, 4},
                              {48, 256, 16},
                              {288, 512, 32},
                              {576, 1024, 64},
                              {1280, 4096, 256},
                              {4608, tokens, 512}});
}

// generate_decode_cuda_graph_batch_sizes.
std::int64_t decode_graphs(std::int64_t requests, bool speculates) {
  if (speculates) {
    return sizes_up_to(requests,
                       {{1, 8, 1}, {10, 32, 2}, {40, 64, 4}, {72, 256, 8}, {272, requests, 16}});
  }
  return sizes_up_to(requests,
                     {{1, 2, 1}, {4, 12, 4}, {16, 256, 8}, {272, 496, 16}, {512, requests, 32}});
}

double image_factor(const std::string& config) {
  constexpr double usual_layers = 24;
  constexpr double usual_width = 1024;
  constexpr double usual_factor = 0.95;
  constexpr double sensitivity = 0.1;
  constexpr double least = 0.8;
  constexpr double most = 1.05;
  const Json tower = member(parse_json(config), "vision_config");
  if (!tower.is_object()) return 1;
  const auto relative = [&](const std::string& key, double usual) {
    // Kimi's config has a prefix, for the values that KimiK25VisionConfig has by default.
    const Json size = tower.value(key, tower.value("vt_" + key, Json()));
    return size.is_number() ? size.get<double>() / usual : 1;
  };
  const double complexity = relative("num_hidden_layers", usual_layers) *
                            std::pow(relative("hidden_size", usual_width), 2);
  return usual_factor * std::clamp(1 - sensitivity * (complexity - 1), least, most);
}

Settings resolve(const ModelSpec& model, double image_factor, const Workload& workload,
                 const Gpu& gpu) {
  return Resolver(model, workload, gpu).all(image_factor);
}

}  // namespace memprof::sglang

// A server's arguments as SGLang resolves them, for one model on one kind of card.
#pragma once

#include "hardware/catalogue.hpp"
#include "models/runtimes/pooled/companions.hpp"
#include "models/runtimes/sglang/dialect.hpp"
#include "models/runtimes/sglang/versions.hpp"

namespace memprof::sglang {

struct Speculation {
  pooled::Drafter drafter = pooled::Drafter::none;
  std::int64_t steps = 0;
  std::int64_t branches = 1;
  /// Those that a step checks for each request.
  std::int64_t tokens = 1;
};
/// Empty unless its way to speculate needs a checkpoint of its own.
std::string draft_named(const RunnerOptions& options);
Speculation speculation_of(const ModelSpec& model, const RunnerOptions& options);

/// Its counts are those of one replica of attention.
struct Settings {
  const Version* version = nullptr;
  Speculation speculation;
  /// The longest context that it is started for.
  std::int64_t length = 0;
  /// --mem-fraction-static.
  double fraction = 0;
  /// The most tokens of a prefill step.
  std::int64_t step_tokens = 0;
  /// Unset leaves it to the pool.
  std::optional<std::int64_t> requests;
  /// The largest graphs. 0 is none.
  std::int64_t graph_requests = 0;
  std::int64_t graph_tokens = 0;
  std::string attention;
  std::int64_t page_tokens = 1;
  KvDtype kv_dtype = KvDtype::model;
  bool takes_images = false;
  /// What it takes from the pool's budget for them: a cache of their embeddings, and a pool for
  /// their features, which the tokenizer's process holds on the first card.
  std::int64_t embedding_bytes = 0;
  std::int64_t feature_bytes = 0;
};

/// A B200 or its kin, and no GeForce or RTX PRO.
bool is_blackwell_server(const Gpu& gpu);
/// Whether the model_type begins with one of `families`, which are apart by spaces.
bool is_among(const ModelSpec& model, std::string_view families);
bool has_sparse_latent(const ModelSpec& model);
/// Without one, a layer with a window caches every token.
bool has_window_pool(const ModelSpec& model, const RunnerOptions& options);

/// The workload's context, unless its command starts the server for a longer one.
inline std::int64_t context_length(const Workload& workload) {
  return counted_setting(workload.options, "context-length").value_or(workload.context);
}

/// How many graphs it captures, up to that size.
std::int64_t prefill_graphs(std::int64_t tokens);
std::int64_t decode_graphs(std::int64_t requests, bool speculates);

/// What adjust_mem_fraction_for_vlm multiplies the default fraction by, for that config.
double image_factor(const std::string& config);

Settings resolve(const ModelSpec& model, double image_factor, const Workload& workload,
                 const Gpu& gpu);

}  // namespace memprof::sglang

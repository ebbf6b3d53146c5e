#include "models/runtimes/vllm/setup.hpp"

namespace memprof::vllm {
namespace {

/// MLACommonMetadataBuilder.determine_chunked_prefill_workspace_size: so many requests, or so many
/// pages for each sequence, up to so many tokens.
constexpr std::int64_t expanded_requests = 8;
constexpr std::int64_t expanded_pages = 4;
constexpr std::int64_t most_expanded_tokens = 65536;

}  // namespace

Setup::Setup(const Pipeline& pipeline, const Stage& stage, const Workload& workload, const Gpu& gpu)
    : stage(stage),
      model(stage.loaded.share),
      options(workload.options),
      version(version_of(options)),
      capability(gpu.compute_capability),
      context(workload.context),
      floats(stage.loaded.float_bytes()),
      tokens(options.prefill_chunk.value_or(0)),
      sequences(options.max_num_seqs.value_or(0)),
      decoded(1 + pipeline.draft_tokens),
      vocabulary(pipeline.whole.share.vocabulary() * model.ranks),
      has_runner_v2(version.takes_runner_v2(model)),
      has_graphs(!options.enforce_eager.value_or(false)),
      has_transformers_layers(std::ranges::count(version.transformers_layers, model.architecture) >
                              0) {
  // _get_backend_priorities. FlashAttention has sinks and an FP8 cache on Hopper alone.
  const bool lacks_flash_attention =
      capability != hopper && capability >= ampere &&
      (has_sinks(model) ? capability > blackwell : options.kv_dtype == KvDtype::fp8);
  has_flashinfer = has_mixer<AttentionSpec>(model) && (is_blackwell() || lacks_flash_attention);
}

std::int64_t Setup::expanded_tokens() const {
  return std::min(
      std::max(expanded_requests * context, expanded_pages * sequences * version.block_tokens),
      most_expanded_tokens);
}

}  // namespace memprof::vllm

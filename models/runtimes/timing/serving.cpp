#include "models/runtimes/timing/serving.hpp"

#include <algorithm>
#include <cmath>

#include "base/units.hpp"
#include "models/runtimes/timing/pass_prices.hpp"
#include "profile/runs.hpp"

namespace memprof {

namespace {

using traffic::Batch;

/// Assumed for the front end: its HTTP, its checks and its queues; and a token of the prompt.
constexpr double request_ms = 20;
constexpr double tokenising_ms = 0.003;
/// Of the activations that pass between GPUs.
constexpr double float_bytes = 2;

/// NCCL's all-reduce among `ranks` of the `joined` GPUs that it may have to cross machines for.
Curve exchange_of(const Gpu& gpu, std::int64_t ranks, std::int64_t joined) {
  return curves_of(gpu, joined)
      .by_kind.at(ops::demand_of(ops::AllReduce{.ranks = real(ranks)}, gpu).kind);
}

}  // namespace

class PricedServer::Steps {
 public:
  Steps(Serving started, const Gpu& gpu)
      : serving(std::move(started)),
        stages(serving.workload.options.pp),
        replicas(serving.shares_experts ? serving.workload.options.dp : 1),
        model_(*serving.share, serving.workload, gpu),
        row_bytes_(float_bytes * real(serving.share->hidden())),
        expert_layers_(real(std::ranges::count_if(
            serving.share->layers, [](const LayerSpec& one) { return one.experts.has_value(); }))) {
    const std::int64_t ranks = serving.workload.options.tp * replicas;
    exchange_ = exchange_of(gpu, ranks, ranks);
    hop_ = exchange_of(gpu, 2, ranks * stages);
    if (serving.draft && !serving.draft->layers.empty())
      draft_.emplace(*serving.draft, serving.workload, gpu);
    // A search keeps many of these, and a large model's description is large.
    serving.share = serving.draft = nullptr;
  }

  /// Of the replicas' batches through all the stages.
  double ms(std::span<const Batch> batches, const Host& host) {
    const double guesses = real(serving.policy.guesses);
    double own_ms = 0;
    double rows = 0;
    double sequences = 0;
    bool has_graph = true;
    for (const Batch& batch : batches) {
      double ms = attention_ms(model_, batch) + model_.rows_ms(rows_of(batch)) +
                  model_.logits_ms(real(batch.decodes) * (1 + guesses) + real(batch.prompts));
      if (draft_) ms += guessing_ms(*draft_, batch);
      own_ms = std::max(own_ms, ms);
      rows += rows_of(batch);
      sequences = std::max(sequences, real(batch.decodes + batch.prompts));
      has_graph &=
          batch.prompts == 0 && batch.decodes <= serving.graph_sequences.value_or(INT64_MAX);
    }
    if (rows == 0) return 0;
    double gpu_ms = own_ms + model_.experts_ms(rows);
    // Gathering the rows for the experts and scattering their results is one all-reduce in all.
    if (replicas > 1) gpu_ms += expert_layers_ * exchange_.ms(rows * row_bytes_, 0);
    if (stages > 1) gpu_ms += real(stages - 1) * hop_.ms(rows * row_bytes_, 0);
    const double launching_ms = has_graph ? 0 : host.call_ms * model_.host_calls();
    return real(stages) * host.step_ms + host.sequence_ms * sequences +
           std::max(gpu_ms, launching_ms);
  }

  Serving serving;
  const std::int64_t stages;
  const std::int64_t replicas;

 private:
  double rows_of(const Batch& batch) const {
    return real(batch.decodes * (1 + serving.policy.guesses) + batch.prompt_tokens);
  }

  static double attention_ms(PassPrices& prices, const Batch& batch) {
    const double decodes = real(batch.decodes);
    const double tokens = real(batch.prompt_tokens);
    return prices.decode_attention_ms(decodes, real(batch.decode_keys) / std::max(1.0, decodes)) +
           prices.prompt_attention_ms(tokens, batch.prompt_keys / std::max(1.0, tokens));
  }

  /// The draft reads the step's tokens, and then makes its other guesses one by one. Its head is
  /// taken to cost as the model's does.
  double guessing_ms(PassPrices& draft, const Batch& batch) {
    const auto pass_ms = [&](const Batch& read, double rows) {
      return attention_ms(draft, read) + draft.rows_ms(rows) + draft.experts_ms(rows) +
             model_.logits_ms(real(read.decodes + read.prompts));
    };
    return pass_ms(batch, rows_of(batch)) +
           real(serving.policy.guesses - 1) *
               pass_ms({.decodes = batch.decodes, .decode_keys = batch.decode_keys},
                       real(batch.decodes));
  }

  PassPrices model_;
  std::optional<PassPrices> draft_;
  double row_bytes_;
  double expert_layers_;
  Curve exchange_;
  Curve hop_;
};

PricedServer::PricedServer(const Serving& serving, const Gpu& gpu)
    : steps_(std::make_shared<Steps>(serving, gpu)) {}

traffic::Server PricedServer::simulated(const Host& host, const Allowance& allowance) const {
  // A pipeline has a batch in each stage, and none can overtake the slowest.
  const auto step_ms = [steps = steps_, host,
                        slowness = allowance.slowness](std::span<const Batch> batches) {
    double ms = 0;
    for (; !batches.empty(); batches = batches.subspan(steps->replicas))
      ms = std::max(ms, steps->ms(batches.first(steps->replicas), host));
    return slowness * ms;
  };
  traffic::Policy policy = steps_->serving.policy;
  policy.blocks = std::llround(std::floor(allowance.pool_share * real(policy.blocks)));
  const std::int64_t longest = policy.blocks_of_sequence(steps_->serving.workload.context);
  const std::int64_t batches = std::clamp<std::int64_t>(
      std::min(policy.blocks / longest, policy.sequences), 1, steps_->stages);
  policy.sequences /= batches;
  policy.blocks /= batches;
  return {.policy = policy,
          .lanes = batches * steps_->replicas,
          .step_ms = step_ms,
          .request_ms = request_ms + allowance.delay_ms,
          .prompt_token_ms = tokenising_ms,
          .most_requests_per_s = allowance.most_requests_per_s * real(steps_->replicas)};
}

}  // namespace memprof

#include "models/engine/quality.hpp"

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <fmt/format.h>

#include <cmath>
#include <random>

#include "base/os/host.hpp"
#include "memprof/error.hpp"
#include "models/footprint/footprint.hpp"
#include "profile/names.hpp"

namespace memprof::runner {
namespace {

constexpr std::int64_t sampled_sequences = 4;
constexpr std::int64_t sampled_positions = 128;
constexpr std::uint32_t sampling_seed = 0;
constexpr std::int64_t step_positions = 32;

decoder::Sequences start_reading(const decoder::Decoder& model, const at::Tensor& tokens) {
  return model.start({.batch = tokens.size(0),
                      .context = tokens.size(1),
                      .new_tokens = tokens.size(1),
                      .options = {.runtime = Runtime::server}});
}

at::Tensor next_log_probabilities(const decoder::Decoder& model, const at::Tensor& tokens,
                                  decoder::Sequences& sequences, const decoder::Loader& loader) {
  at::Tensor result = model.forward(tokens.to(loader.device), sequences, decoder::Output::all)
                          .log_softmax(-1, at::kFloat)
                          .cpu();
  if (!std::isfinite(result.sum().item<double>())) {
    throw RunError(fmt::format("the {} model's logits are not finite: its activations overflow",
                               name_of(loader.dtype)));
  }
  return result;
}

/// Calls `use(first position, log-probabilities)` as the model reads `tokens`.
template <class Use>
void read_through(const ModelSpec& spec, const decoder::Loader& loader, const at::Tensor& tokens,
                  Use use) {
  const decoder::Decoder model(spec, loader);
  decoder::Sequences sequences = start_reading(model, tokens);
  for (std::int64_t first = 0; first < tokens.size(1); first += step_positions) {
    use(first, next_log_probabilities(model, tokens.slice(1, first, first + step_positions),
                                      sequences, loader));
  }
}

/// By the raw engine, whose numbers, unlike a distribution's, are the same in every library.
std::int64_t draw(const at::Tensor& log_probabilities, std::mt19937& random) {
  const auto* values = log_probabilities.const_data_ptr<float>();
  double left = static_cast<double>(random()) / (std::mt19937::max() + 1.0);
  std::int64_t token = 0;
  for (; token + 1 < log_probabilities.numel(); ++token) {
    left -= std::exp(values[token]);
    if (left < 0) break;
  }
  return token;
}

}  // namespace

QualityJudge::QualityJudge(const ModelSpec& spec, decoder::Loader loader,
                           const std::vector<std::int64_t>& tokens)
    : generated_(tokens.empty()) {
  if (generated_) {
    tokens_ =
        at::empty({sampled_sequences, std::min(sampled_positions, spec.max_context)}, at::kLong)
            .fill_(spec.first_token);
  } else {
    tokens_ =
        at::from_blob(const_cast<std::int64_t*>(tokens.data()), {1, std::ssize(tokens)}, at::kLong)
            .clone();
  }
  log_probabilities_ = at::empty({tokens_.size(0), tokens_.size(1), spec.vocabulary()}, at::kFloat);

  for (const Dtype dtype :
       {Dtype::fp32, spec.checkpoint_dtype == Dtype::bf16 ? Dtype::bf16 : Dtype::fp16}) {
    reference_ = loader.dtype = dtype;
    const auto available = static_cast<double>(available_host_bytes().value_or(0));
    if (loader.device.is_cpu() && weight_bytes(spec, dtype) > 0.9 * available) continue;
    try {
      generated_ ? sample(spec, loader) : read(spec, loader);
      return;
    } catch (const c10::OutOfMemoryError&) {
      continue;
    }
  }
  throw RunError("the unquantised model does not fit on this device");
}

void QualityJudge::sample(const ModelSpec& spec, const decoder::Loader& loader) {
  const decoder::Decoder model(spec, loader);
  decoder::Sequences sequences = start_reading(model, tokens_);
  std::mt19937 random(sampling_seed);  // NOLINT(bugprone-random-generator-seed): must repeat
  for (std::int64_t position = 0; position < tokens_.size(1); ++position) {
    const at::Tensor next =
        next_log_probabilities(model, tokens_.narrow(1, position, 1), sequences, loader);
    log_probabilities_.narrow(1, position, 1).copy_(next);
    for (std::int64_t row = 0; row < tokens_.size(0) && position + 1 < tokens_.size(1); ++row) {
      tokens_[row][position + 1] = draw(next[row], random);
    }
  }
}

void QualityJudge::read(const ModelSpec& spec, const decoder::Loader& loader) {
  read_through(spec, loader, tokens_, [&](std::int64_t first, const at::Tensor& next) {
    log_probabilities_.narrow(1, first, next.size(1)).copy_(next);
  });
}

Quality QualityJudge::judge(const ModelSpec& spec, const decoder::Loader& loader) const {
  double divergence = 0;
  double agreements = 0;
  read_through(spec, loader, tokens_, [&](std::int64_t first, const at::Tensor& quantized) {
    const at::Tensor reference = log_probabilities_.narrow(1, first, quantized.size(1));
    divergence += reference.exp().mul_(reference.sub(quantized)).sum(at::kDouble).item<double>();
    agreements += reference.argmax(-1).eq(quantized.argmax(-1)).sum().item<double>();
  });
  const auto count = static_cast<double>(tokens_.numel());
  return {.reference = reference_,
          .kl_divergence = std::max(0.0, divergence / count),
          .top1_agreement = agreements / count,
          .tokens = tokens_.numel(),
          .token_source = generated_ ? "generated" : "file"};
}

}  // namespace memprof::runner

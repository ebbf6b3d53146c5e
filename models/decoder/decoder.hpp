// The one decoder. Every family is a ModelSpec over it.
//
// Its tensors live exactly as long as they do in Transformers, so that its peak predicts theirs.
// Before merging two statements or freeing something early, see
// tests/e2e/test_transformers_peak.py.
#pragma once

#include <memory>

#include "models/decoder/feed_forward.hpp"
#include "models/decoder/mixer.hpp"
#include "models/decoder/replay/replay.hpp"

namespace memprof::decoder {

/// A batch of sequences in progress.
struct Sequences {
  Workload workload;
  std::vector<LayerCache> caches;
  /// Tokens of each sequence so far.
  std::int64_t length = 0;
  /// Where attention notes its kernels. May be null.
  KernelLog* kernels = nullptr;
  /// Copies each token's experts, which only a GPU does by itself, so that a CPU can check it.
  bool copies_experts = false;
  /// Only for a virtual GPU under a Profiler: see replay/.
  bool replays_layers = false;
  /// One for each of the model's ropes, since passes of one length make like rotations.
  std::vector<Replay> rotations;
  /// Hears `length` after each pass. May be empty.
  std::function<void(std::int64_t)> on_pass;

  /// What the tensors of linear attention's state hold.
  std::int64_t recurrent_state_bytes() const;
};

/// The positions of a pass that get logits.
enum class Output : std::uint8_t { none, last, all };

class Decoder {
 public:
  /// `spec` must outlive the decoder.
  Decoder(const ModelSpec& spec, Loader loader);

  /// A static cache is allocated here, unless the runtime does that at its first use.
  Sequences start(const Workload& workload) const;

  /// Appends `tokens`, [batch, n], and returns logits, [batch, positions, vocabulary].
  at::Tensor forward(const at::Tensor& tokens, Sequences& sequences, Output output) const;

  /// The whole prompt, in the steps that the workload asks for. Returns the last step's logits.
  at::Tensor prefill(const at::Tensor& prompt, Sequences& sequences) const;

 private:
  struct Layer {
    Layer(const LayerSpec& layer_spec, const Loader& loader);
    at::Tensor operator()(const at::Tensor& x, const AttentionInputs& in, LayerCache& cache,
                          const ExpertStep& step) const;
    at::Tensor feed_forward(const at::Tensor& x, const ExpertStep& step) const;
    /// `dense` is the MLP's output.
    at::Tensor add_experts(const at::Tensor& dense, const at::Tensor& residual,
                           const ExpertStep& step) const;

    const LayerSpec& spec;
    const char* mixer_region;
    std::unique_ptr<Mixer> mixer;
    std::optional<Mlp> mlp;
    std::optional<Experts> experts;
    Norm attention_norm;
    Norm mlp_norm;
    std::vector<Norm> output_norms;
    std::vector<Norm> branch_norms;
    at::Tensor output_scale;
  };

  /// [batch * n, hidden]
  at::Tensor hidden_states(const at::Tensor& tokens, Sequences& sequences) const;

  const ModelSpec& spec_;
  Linear embedding_;
  std::optional<Linear> positions_;
  std::vector<Layer> layers_;
  /// For each layer, the first that is like it.
  std::vector<std::size_t> kinds_;
  Norm final_norm_;
  Linear head_;
  std::vector<Rope> ropes_;
  /// As large as the tower, and never read.
  at::Tensor vision_;
};

}  // namespace memprof::decoder

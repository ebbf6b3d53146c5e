// A decoder-only model as data: every module's shapes, and its name in a checkpoint.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "memprof/workload.hpp"
#include "models/architecture/storage.hpp"

namespace memprof {

inline constexpr const char* head_module = "lm_head";

/// y = x * W^T + b, with W as [rows, columns].
struct LinearSpec {
  /// Checkpoint modules of equal height, whose rows are stacked in this order.
  std::vector<std::string> parts;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  bool bias = false;
  /// Stored as [columns, rows], as GPT-2 does.
  bool transposed = false;
  /// False for what stays in FP16 in a quantised model.
  bool quantizable = true;
  /// How a quantised checkpoint holds each part. Unset where it leaves them unquantised.
  std::optional<Storage> storage;
  /// Kept in FP32 whatever the model's dtype, as some routers are.
  bool fp32 = false;

  std::int64_t part_rows() const { return rows / std::ssize(parts); }
  bool operator==(const LinearSpec&) const = default;
};

enum class NormKind : std::uint8_t {
  rms,
  rms_plus_one,  ///< Gemma's: scales by 1 + weight, in FP32.
  layer,
  rms_fp32,  ///< gpt-oss's: scales in FP32.
};

struct NormSpec {
  std::string name;
  NormKind kind = NormKind::rms;
  std::int64_t size = 0;
  double epsilon = 0;
  bool operator==(const NormSpec&) const = default;
};

/// A tensor that is neither a matrix nor a norm's.
struct TensorSpec {
  std::string name;
  std::vector<std::int64_t> shape;
  /// Kept in FP32, and not counted as a parameter.
  bool buffer = false;
  bool operator==(const TensorSpec&) const = default;
};

struct RopeSpec {
  /// One for each pair of rotated dimensions.
  std::vector<float> frequencies;
  /// LongRoPE's, for sequences longer than `long_after`. Empty otherwise.
  std::vector<float> long_frequencies;
  std::int64_t long_after = 0;
  double scale = 1;
  /// Whether Transformers holds a copy of the rotations for each sequence, as for multimodal RoPE.
  bool per_sequence = false;
  /// The positions that a table of its rotations would have.
  std::int64_t positions = 0;
  /// Whether serving engines keep that table in FP32.
  bool fp32_table = false;
};

/// Attention to some of the past alone, which a small index of it chooses. All 0 where it is dense.
struct SparseSpec {
  /// The most entries that a query attends to, beside its window. 0 is all.
  std::int64_t picked = 0;
  /// The index has one key for each entry. Both are 0 where an earlier layer's choice is taken.
  std::int64_t index_heads = 0;
  std::int64_t index_dim = 0;
  /// Whether its keys are FP8 with a scale, whatever the cache's dtype. Else they are floats.
  bool fp8_index = false;
  /// DeepSeek-V4's: it keeps a window of tokens, and pools each so many into one lasting entry.
  /// Else 0, and an entry is a token.
  std::int64_t pooled_tokens = 0;

  /// With an index, an entry also draws on the tokens of the one before it.
  std::int64_t pooled_spans() const { return index_dim > 0 ? 2 : 1; }
  bool operator==(const SparseSpec&) const = default;
};

/// How queries meet keys, in every kind of attention that takes a softmax.
struct Scoring {
  std::int64_t heads = 0;
  /// The positions that a token attends to, its own included. 0 is all.
  std::int64_t window = 0;
  /// Llama 4's: the window does not slide, but starts anew at each multiple of its size.
  bool chunked = false;
  SparseSpec sparse;
  double scale = 1;
  /// 0 is none.
  double softcap = 0;
  /// An index into ModelSpec::ropes.
  std::optional<std::size_t> rope;
  /// Whether eager attention takes its softmax in FP32.
  bool fp32_softmax = true;
  bool operator==(const Scoring&) const = default;
};

struct AttentionSpec : Scoring {
  std::int64_t kv_heads = 0;
  std::int64_t head_dim = 0;
  /// Less than `head_dim` in MiMo alone.
  std::int64_t value_dim = 0;
  /// Gemma 4's: it attends to an earlier layer's cache, and projects only queries.
  bool borrows_cache = false;
  /// Whether rotation copies the dimensions that it leaves alone, as Phi-3's does even with none.
  bool partial_rope = false;
  /// Whether each head's query is followed by a gate for its output.
  bool gated = false;
  /// Gemma 4's: values pass through a norm that has no weights.
  bool normed_values = false;
  /// Its last layer with a window keeps its keys and values for later layers, though none takes
  /// them.
  bool offers_states = false;
  /// Q, K and V: one matrix or three. With two, K's gives the values too.
  std::vector<LinearSpec> projections;
  LinearSpec output;
  /// For Q and K, or empty.
  std::vector<NormSpec> head_norms;
  /// A logit for each head that takes a share of the softmax and has no value.
  std::optional<TensorSpec> sinks;

  /// What the heads call for, in each of `projections`.
  std::vector<std::int64_t> projection_rows() const;
  bool operator==(const AttentionSpec&) const = default;
};

/// DeepSeek's attention: every head's keys and values are expanded from one small vector a token.
struct LatentAttentionSpec : Scoring {
  std::int64_t latent_dim = 0;
  /// A key has a plain part, from the latent, and then a rotated part that all heads share.
  std::int64_t plain_dim = 0;
  std::int64_t rotated_dim = 0;
  std::int64_t value_dim = 0;
  /// Whether rotation pairs neighbours, and not the two halves.
  bool interleaved_rope = true;
  /// Both or neither: queries may pass through a latent of their own.
  std::optional<LinearSpec> query_compression;
  std::optional<NormSpec> query_norm;
  LinearSpec query;
  /// To the latent, and the keys' rotated part.
  LinearSpec compression;
  NormSpec latent_norm;
  /// To each head's plain key part and its value.
  LinearSpec expansion;
  LinearSpec output;
  /// DeepSeek-V4 attends to the latent as it is, in FP8, and has no `expansion` of it. That matrix
  /// narrows the heads' results instead, in so many groups. Else 0.
  std::int64_t output_groups = 0;

  std::int64_t key_dim() const { return plain_dim + rotated_dim; }
  bool operator==(const LatentAttentionSpec&) const = default;
};

/// A gated delta rule, or Mamba 2, whose groups are the key heads. A sequence's state is a matrix
/// for each value head and the last inputs of a short convolution, however long it is.
struct LinearAttentionSpec {
  std::int64_t key_heads = 0;
  std::int64_t value_heads = 0;
  std::int64_t key_dim = 0;
  std::int64_t value_dim = 0;
  /// Whether serving engines keep the matrices in FP32. Transformers never does.
  bool fp32_server_state = false;
  /// Four: Q, K and V together, the output's gate, the write strength and the decay. Or two, with
  /// the first pair and the second each arranged by key head. Mamba has one for all.
  std::vector<LinearSpec> projections;
  /// [channels, 1, taps]
  TensorSpec convolution;
  TensorSpec decay_rates;
  TensorSpec step_biases;
  NormSpec norm;
  LinearSpec output;

  std::int64_t channels() const { return 2 * key_heads * key_dim + value_heads * value_dim; }
  std::int64_t taps() const { return convolution.shape[2]; }
  bool operator==(const LinearAttentionSpec&) const = default;
};

/// The part of a layer through which tokens see each other.
using MixerSpec = std::variant<AttentionSpec, LatentAttentionSpec, LinearAttentionSpec>;

enum class Activation : std::uint8_t {
  silu,
  gelu,
  gelu_tanh,
  gelu_new,  ///< gelu_tanh, which Transformers spells out in separate operators.
  relu,
  clamped_swiglu,  ///< gpt-oss's, whose gates and values alternate.
};

struct MlpSpec {
  Activation activation = Activation::silu;
  bool gated = true;
  /// Gate and up, as two matrices or one; or up alone.
  std::vector<LinearSpec> inputs;
  LinearSpec output;
  bool operator==(const MlpSpec&) const = default;
};

/// How a router's logits become each token's experts and their weights.
enum class Routing : std::uint8_t {
  softmax,
  softmax_of_best,  ///< gpt-oss's: picks first, then takes the softmax.
  grouped_softmax,  ///< DeepSeek-V2's: picks from the groups with the best expert.
  grouped_sigmoid,  ///< DeepSeek-V3's: picks from the groups with the best two, after a bias.
};

struct ExpertsSpec {
  std::int64_t count = 0;
  std::int64_t per_token = 0;
  Routing routing = Routing::softmax;
  /// For grouped routing.
  std::int64_t groups = 1;
  std::int64_t groups_per_token = 1;
  double routing_scale = 1;
  std::optional<TensorSpec> choice_bias;
  /// Gemma 4's, or empty: for the router's input, and for each expert's weight.
  std::vector<TensorSpec> scales;
  bool normalize_routing = false;
  /// Whether routing weights stay in FP32, which makes the weighted outputs FP32 too.
  bool fp32_routing = false;
  LinearSpec router;
  /// Every expert's rows, one expert after another.
  MlpSpec stacked;
  /// Weighs the dense MLP that the layer has beside the experts. Without it, that is added whole.
  std::optional<LinearSpec> shared_gate;
  bool operator==(const ExpertsSpec&) const = default;
};

struct LayerSpec {
  NormSpec attention_norm;
  /// Attention with no heads, in a layer that has none: see `mixes`.
  MixerSpec mixer;
  NormSpec mlp_norm;
  std::optional<MlpSpec> mlp;
  std::optional<ExpertsSpec> experts;
  /// After attention and after the MLP, or empty.
  std::vector<NormSpec> output_norms;
  /// Gemma 4's, where the MLP and the experts are two branches: after the first, and before and
  /// after the second. Else empty.
  std::vector<NormSpec> branch_norms;
  /// For what attention and the MLP add to the residual. 0 is none.
  double branch_scale = 0;
  std::optional<TensorSpec> output_scale;
  /// GPT-2's block keeps the attention's output alive while its MLP runs.
  bool holds_attention_output = false;
  /// What the built-in decoder has no part for: matrices that every token passes through, either
  /// whole on every GPU or with their rows split as the heads are; and small tensors.
  std::vector<LinearSpec> whole_extras;
  std::vector<LinearSpec> split_extras;
  std::vector<TensorSpec> extra_tensors;

  /// Whether it has a mixer. Some of Nemotron's layers have only an MLP or experts.
  bool mixes() const;
  bool operator==(const LayerSpec&) const = default;
};

/// What a quantization_config says of the whole model.
struct StoredFormat {
  /// Its quant_method.
  std::string method;
  /// For people, as "4-bit AWQ in groups of 128".
  std::string name;
  /// Also the dtype of what is left unquantised.
  Dtype activations = Dtype::fp16;
  /// Whether it has scales for an 8-bit KV cache, which serving engines then use.
  bool fp8_cache = false;
  /// In a word, as "AWQ". Empty for a mixture.
  std::string kind;
};

struct ModelSpec {
  std::string architecture;
  std::int64_t max_context = 0;
  /// Unset when the config does not say.
  std::optional<Dtype> checkpoint_dtype;
  /// Set for a quantised checkpoint.
  std::optional<StoredFormat> stored;
  /// Above 1, this is one GPU's share of a model that is split over so many.
  std::int64_t ranks = 1;
  /// [vocabulary, hidden]
  LinearSpec embedding;
  /// 0 is none.
  double embedding_scale = 0;
  /// Learned positions: [max_context, hidden].
  std::optional<LinearSpec> positions;
  /// Gemma 4's inputs for each layer, or empty: a second embedding, and a projection of the first.
  std::vector<LinearSpec> layer_inputs;
  std::vector<RopeSpec> ropes;
  /// Empty for a model that only the installed engine can build.
  std::vector<LayerSpec> layers;
  NormSpec final_norm;
  /// Unset when it is tied to the embedding.
  std::optional<LinearSpec> head;
  /// 0 is none.
  double logit_softcap = 0;
  /// 0 is none.
  double logit_divisor = 0;
  /// The token that starts a text.
  std::int64_t first_token = 0;
  /// Of a vision tower, an audio tower and their projectors. Nothing runs through them.
  std::int64_t vision_parameters = 0;
  /// Whether Transformers has a class for the text model alone, which loads no tower.
  bool has_text_class = false;
  /// What was assumed or left out.
  std::vector<std::string> notes;

  std::int64_t vocabulary() const { return embedding.rows; }
  std::int64_t hidden() const { return embedding.columns; }
};

/// Null for linear attention.
const Scoring* scoring_of(const MixerSpec& mixer);

std::vector<const LinearSpec*> linears_of(const MlpSpec& mlp);
std::vector<LinearSpec*> linears_of(MlpSpec& mlp);
/// The matrices that every token passes through: all but the experts' own.
std::vector<const LinearSpec*> dense_linears_of(const LayerSpec& layer);
std::vector<LinearSpec*> dense_linears_of(LayerSpec& layer);
/// Embeddings included.
std::vector<const LinearSpec*> linears_of(const ModelSpec& model);
std::vector<const NormSpec*> norms_of(const ModelSpec& model);

/// Gives that storage to the matrices that quantisation takes, and none to the rest.
void store_layers_as(ModelSpec& model, const Storage& storage);

/// For each layer, the first that differs from it in nothing but its tensors' names.
std::vector<std::size_t> kinds_of_layers(const ModelSpec& model);

/// What a checkpoint must hold.
std::vector<TensorSpec> tensors_of(const ModelSpec& model);
std::int64_t count_parameters(const ModelSpec& model);

/// The smallest window of any layer.
std::optional<std::int64_t> sliding_window(const ModelSpec& model);
bool has_experts(const ModelSpec& model);
bool has_sinks(const ModelSpec& model);
/// Whether its activations pass FP16's range: vLLM's _FLOAT16_NOT_SUPPORTED_MODELS.
bool overflows_in_fp16(const ModelSpec& model);

/// Whether any layer's mixer is a `Kind`.
template <class Kind>
bool has_mixer(const ModelSpec& model) {
  for (const LayerSpec& layer : model.layers) {
    if (std::holds_alternative<Kind>(layer.mixer)) return true;
  }
  return false;
}

/// What `--dtype auto` means.
Dtype own_dtype(const ModelSpec& model);
/// The dtype of the activations, and of the weights that `dtype` leaves unquantised.
Dtype float_dtype(const ModelSpec& model, Dtype dtype);
}  // namespace memprof

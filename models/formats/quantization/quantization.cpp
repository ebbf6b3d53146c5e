#include "models/formats/quantization/quantization.hpp"

#include "base/json_fields.hpp"
#include "models/formats/quantization/quantization_schemes.hpp"
#include "models/formats/settings.hpp"

namespace memprof {
namespace {

class Assigner {
 public:
  Assigner(const Scheme& scheme, const std::vector<std::string>& prefixes)
      : scheme_(scheme), prefixes_(prefixes), picks_experts_(scheme.picks_experts()) {}

  /// `stacked` is how many experts the matrix holds.
  void assign(LinearSpec& linear, std::int64_t stacked = 1) {
    linear.storage = storage_of(linear.parts[0]);
    const std::size_t judged = linear.parts.size() / (picks_experts_ ? 1 : stacked);
    for (std::size_t i = 1; i < judged; ++i) {
      if (storage_of(linear.parts[i]) == linear.storage) continue;
      refuse_unsupported(fmt::format("a quantization_config that stores {} and {} differently",
                                     linear.parts[0], linear.parts[i]));
    }
    if (!linear.storage) return;
    ++quantized_;
    if (can_store(*linear.storage, linear.part_rows(), linear.columns)) return;
    throw InputError(
        fmt::format("quantization_config quantises {}, whose {} x {} weights {} cannot pack",
                    linear.parts[0], linear.part_rows(), linear.columns, scheme_.format.name));
  }

  void assign_experts(std::optional<ExpertsSpec>& experts) {
    if (!experts) return;
    const std::int64_t count = experts->count;
    for (LinearSpec* linear : linears_of(experts->stacked)) assign(*linear, count);
  }

  std::optional<Storage> storage_of(const std::string& module, bool is_linear = true) const {
    std::vector<std::string> names;
    if (module == head_module) {
      names = {module, "language_model." + module};
    } else {
      for (const std::string& prefix : prefixes_) names.push_back(prefix + module);
    }
    return scheme_.storage_of(names, is_linear);
  }

  std::int64_t quantized() const { return quantized_; }

 private:
  const Scheme& scheme_;
  const std::vector<std::string>& prefixes_;
  bool picks_experts_;
  std::int64_t quantized_ = 0;
};

/// Refuses the models for which a format's name does not settle the tensors.
void check_family(const Scheme& scheme, const ModelSpec& model) {
  const std::string& method = scheme.format.method;
  if ((model.architecture == "gpt_oss") != (method == "mxfp4")) {
    refuse_unsupported(fmt::format("quantization_config's quant_method {} for {}",
                                   in_quotes(method), model.architecture));
  }
  if (method == "bitsandbytes" && has_experts(model)) {
    refuse_unsupported(
        "a quantization_config for bitsandbytes with experts, which Transformers 4 quantises and "
        "5 does not");
  }
}

}  // namespace

void apply_quantization(const Json& quantization, const std::vector<std::string>& prefixes,
                        ModelSpec& model) {
  const Scheme scheme = read_scheme(quantization, model.checkpoint_dtype);
  check_family(scheme, model);
  Assigner assigner(scheme, prefixes);
  for (LayerSpec& layer : model.layers) {
    for (LinearSpec* linear : dense_linears_of(layer)) {
      if (linear->quantizable && !scheme.experts_only) assigner.assign(*linear);
    }
    assigner.assign_experts(layer.experts);
  }
  if (assigner.storage_of(model.embedding.parts[0], /*is_linear=*/false) ||
      (scheme.reaches_head && !model.head && assigner.storage_of(head_module))) {
    refuse_unsupported("a quantization_config that quantises the embedding, or a head tied to it");
  }
  if (scheme.reaches_head && model.head) assigner.assign(*model.head);
  if (assigner.quantized() == 0) {
    throw InputError("quantization_config leaves every matrix of the text model unquantised");
  }
  model.stored = scheme.format;
}

}  // namespace memprof

// The runtimes `transformers` and `server`, and how they read a request.
#include <fmt/format.h>

#include "base/files.hpp"
#include "models/runtimes/options.hpp"
#include "models/runtimes/timing/calibration.hpp"
#include "models/runtimes/transformers/model.hpp"
#include "models/workers/input_shape.hpp"

namespace memprof::transformers {
namespace {

constexpr ExecutionStyle style_5_27 = {.packs_masked_queries = true,
                                       .masks_full_window = true,
                                       .spreads_over_batch = true,
                                       .positions_each_sequence = true,
                                       .attends_to_unwritten_cache = true,
                                       .cuts_cache_at_first = true,
                                       .pads_static_masks = true,
                                       .allocates_cache_late = true,
                                       .caches_latent = true,
                                       .solves_chunks = true,
                                       .copies_experts = ExpertCopies::when_faster,
                                       .weighs_experts_last = true,
                                       .expands_stored_weights = true};
constexpr ExecutionStyle style_5_9 = {.fuses_softcap = true,
                                      .masks_full_window = true,
                                      .spreads_over_batch = true,
                                      .attends_to_unwritten_cache = true,
                                      .copies_experts = ExpertCopies::in_decode,
                                      .expands_stored_weights = true};

constexpr std::int64_t most_quality_tokens = 2048;

constexpr const char* installed_takes =
    "--dtype --new-tokens --repeats --device=cuda --launcher --calibrate --engine --python "
    "--kv-cache "
    "--attention=eager --logits --prefill-chunk --allocator";
const std::string builtin_takes =
    installed_takes + std::string(
                          " --device --weights --tokens --input-shape --kv-dtype=int8 "
                          "--kv-dtype=fp8 --attention --tp --max-num-batched-tokens");
constexpr const char* script_takes =
    "--input-shape --device --repeats --launcher --weights --allocator";

void check_quality_tokens(const Request& request, const ModelSpec& model) {
  if (request.quality_tokens.empty()) return;
  check_range("the number of ids in --tokens", std::ssize(request.quality_tokens), 2,
              std::min(most_quality_tokens, model.max_context));
  for (const std::int64_t id : request.quality_tokens) {
    check_range("an id in --tokens", id, 0, model.vocabulary() - 1);
  }
}

/// A TorchScript file, which runs as it was saved.
class ScriptModel : public LoadedModel {
 public:
  explicit ScriptModel(const Request& asked) : LoadedModel(asked) {
    if (const auto flag = first_not_taken(request, script_takes)) {
      throw InputError(
          "a TorchScript model runs as it was saved, on --input-shape, so it does not take " +
          flag->text());
    }
    for (const std::string& shape : request.input_shapes) parse_input_shape(shape);
    const std::filesystem::path file = request.model;
    if (!is_file(file)) {
      throw InputError(fmt::format("--input-shape is for a TorchScript file, and {} is not a file",
                                   in_quotes(request.model)));
    }
    // The file is too large to read for its digest.
    const auto changed_at = std::filesystem::last_write_time(file).time_since_epoch().count();
    info = {
        .name = request.model_name.empty() ? file.filename().string() : request.model_name,
        .architecture = "torchscript",
        .weights = Weights::real,
        .digest = digest_of(fmt::format("{},{}", std::filesystem::file_size(file), changed_at))};
    workloads = {{.options = request.options.resolved()}};
  }

  Target start(const DeviceChoice& device, const JobCallbacks& callbacks) const override {
    return start_worker(*this,
                        Script{std::filesystem::absolute(request.model), request.input_shapes},
                        device, callbacks);
  }
  std::vector<Change> changes(const Run&) const override { return {}; }
};

std::unique_ptr<LoadedModel> load(const Request& request) {
  std::unique_ptr<LoadedModel> model;
  if (request.input_shapes.empty()) {
    model = std::make_unique<Model>(request);
  } else {
    model = std::make_unique<ScriptModel>(request);
  }
  for (const char* variable : allocator_variables) {
    if (std::getenv(variable) == nullptr) continue;
    model->notes.push_back(fmt::format(
        "{} is set, and is ignored: the flags alone, such as --allocator, decide a run.",
        variable));
  }
  return model;
}

}  // namespace

Model::Model(const Request& asked) : CheckpointModel(asked, installed_takes) {
  const ModelSpec& model = source.spec;
  check_quality_tokens(request, model);
  if (request.calibration) {
    const Predictor timed = calibrate(*request.calibration);
    predictor = {timed.host, timed.eager, predictor.cards};
  }
  if (installed && predictor.eager == Launcher::builtin) {
    throw InputError(
        "the profile for --calibrate timed the built-in decoder, which says little of "
        "Transformers; time that with --engine installed");
  }
  if (model.vision_parameters > 0 && !installed) {
    note_vision_tower(loads_vision(model, request.options)
                          ? nullptr
                          : "Transformers' class for text leaves out, and --runtime server counts");
  }
  if (request.dtypes.empty() && !model.checkpoint_dtype && !model.stored)
    notes.emplace_back("The config names no dtype, so auto is fp32.");
  std::vector<std::string> others;
  for (const Dtype dtype : dtypes(own_dtype(model))) {
    if (installed && dtype == Dtype::fp8 && !request.device.empty())
      throw InputError("the installed engine does not take --dtype fp8 on a real GPU");
    if (dtype != Dtype::stored) others.push_back(name_of(dtype));
    add_workloads(workload_in(dtype, dtype == Dtype::stored),
                  default_contexts(model.max_context, request.new_tokens));
  }
  note_format_set_aside(others);
}

Target Model::start(const DeviceChoice& device, const JobCallbacks& callbacks) const {
  Target target = start_worker(
      *this, DecoderModel{source.config, source.folder, request.quality_tokens}, device, callbacks);
  target.size = [this, size = target.size](const Workload& workload, const Trial& trial) {
    try {
      return size(workload, trial);
    } catch (const InputError& refusal) {
      throw InputError(refusal.what() + source.lower_bound);
    }
  };
  return target;
}

extern "C" const bool memprof_runtime_transformers =
    add_runtime({.keys = {"transformers"},
                 .name = "Transformers",
                 .description = "Transformers-style generate",
                 .versions = {{"5.27", &style_5_27}, {"5.9", &style_5_9}},
                 .takes = builtin_takes,
                 .load = load}) &&
    add_runtime({.keys = {"server"},
                 .name = "a generic server",
                 .description = "a server runtime",
                 .takes = builtin_takes,
                 .batch_noun = "user",
                 .load = load});

}  // namespace memprof::transformers

#include "models/runtimes/checkpoint.hpp"

#include <fmt/format.h>

#include "base/os/installation.hpp"
#include "base/os/libtorch_check.hpp"
#include "models/footprint/shard.hpp"
#include "models/runtimes/options.hpp"

namespace memprof {

CheckpointModel::CheckpointModel(const Request& asked, std::string_view installed_takes)
    : LoadedModel(asked), source(load_model_source(asked.model, asked.weights)) {
  if (!request.model_name.empty()) source.name = request.model_name;
  choose_engine(installed_takes);
  const ModelSpec& model = source.spec;
  info = {.name = source.name,
          .architecture = model.architecture,
          .parameters = installed ? 0 : count_parameters(model),
          .weights = request.weights,
          .max_context = model.max_context,
          .sliding_window = sliding_window(model),
          .digest = digest_of(source.config)};
  if (model.stored && !model.stored->kind.empty()) info.stored_as = model.stored->kind;
  if (model.vision_parameters > 0) info.vision_parameters = model.vision_parameters;
  // These tell of the built-in decoder's reading.
  if (!installed) notes.insert(notes.begin(), model.notes.begin(), model.notes.end());
  const auto is_named = [&](const char* format) {
    return lower_case(request.model_name).find(format) != std::string::npos;
  };
  if (!model.stored && std::ranges::any_of(std::array{"fp8", "fp4", "awq", "gptq"}, is_named)) {
    notes.emplace_back(
        "WARNING: the name suggests a quantised checkpoint, but its files do not say so. With "
        "--dtype auto, these figures are for the unquantised model.");
  }
}

void CheckpointModel::choose_engine(std::string_view installed_takes) {
  const RuntimeModule& runtime = runtime_of(request.options);
  if (const auto& stored = source.spec.stored;
      stored && stored->method == "auto-round" && !runtime.follows_rules) {
    throw InputError(fmt::format(
        "memprof does not implement quantization_config's quant_method \"auto-round\" for {}; "
        "--runtime vllm has it",
        runtime.name));
  }
  try {
    if (runtime.follows_rules) read_footprint(source);
  } catch (const InputError&) {
    // The user's own engine is the judge of a config that it is asked to run.
    if (request.engine != EngineChoice::installed) throw;
  }
  const auto unsupported = source.spec.layers.empty() ? source.unsupported : std::nullopt;
  installed = request.engine == EngineChoice::installed || unsupported;
  // Another worker than our own may have the engine, and says so itself if not.
  const bool needs_own_engine = !installed && !runtime.follows_rules && request.launcher.empty() &&
                                worker_path() == own_worker_path();
  const std::string absent = needs_own_engine ? why_no_builtin_engine() : "";
  installed = installed || !absent.empty();
  if (!installed) return;

  const auto lacking =
      first_not_taken(request, "--context --batch " + std::string(installed_takes));
  const bool wants_builtin = request.engine == EngineChoice::builtin;
  if (!absent.empty() && (lacking || wants_builtin)) {
    throw InputError(fmt::format("{} needs the built-in engine, and {}",
                                 wants_builtin ? "--engine builtin" : lacking->text(), absent));
  }
  const std::string cause =
      unsupported ? unsupported->cause() : "this memprof has no built-in engine";
  const std::string refusal =
      (runtime.follows_rules ? "the rules cannot size " : "the built-in decoder cannot run ") +
      in_quotes(source.name) + ": ";
  if (wants_builtin && unsupported)
    throw InputError(refusal + unsupported->what() + "; --engine installed may" +
                     source.lower_bound);
  if (lacking) {
    throw InputError((unsupported ? refusal + cause + "; and " : "") +
                     "the installed engine does not take " + lacking->text() + source.lower_bound);
  }
  if (request.engine == EngineChoice::automatic)
    notes.push_back(fmt::format("Your own {} ran this model, since {}.", runtime.name, cause));
}

std::vector<Dtype> CheckpointModel::dtypes(Dtype own) const {
  return request.dtypes.empty() ? std::vector{own} : without_repeats(request.dtypes);
}

Workload CheckpointModel::workload_in(Dtype dtype, bool as_stored) {
  RunnerOptions options = request.options;
  if (installed && !options.runtime_version) options.runtime_version = any_version;
  options = installed ? options.resolved() : settled(options);
  const auto& stored = source.spec.stored;
  if (as_stored && stored && stored->fp8_cache && options.kv_dtype == KvDtype::model) {
    const bool uses_it = style_of(options).is_server;
    if (uses_it) options.kv_dtype = KvDtype::fp8;
    notes.emplace_back(uses_it ? "The KV cache is FP8, as the checkpoint asks."
                               : "The checkpoint asks for an FP8 KV cache, which serving engines "
                                 "give it and Transformers does not.");
  }
  const Workload workload{.dtype = dtype, .new_tokens = request.new_tokens, .options = options};
  check_workload(source.spec, workload, devices.empty() || std::holds_alternative<Gpu>(devices[0]));
  return workload;
}

void CheckpointModel::note_format_set_aside(const std::vector<std::string>& dtypes) {
  if (const auto& stored = source.spec.stored; stored && !dtypes.empty()) {
    notes.push_back(fmt::format(
        "The checkpoint is stored as {}. The runs in {} set that aside; --dtype auto keeps it.",
        stored->name, joined(dtypes)));
  }
}

void CheckpointModel::note_vision_tower(const char* left_out) {
  notes.push_back(fmt::format(
      "Its vision tower has {} M parameters, which {}. No image is sent.",
      format_figure(real(source.spec.vision_parameters) / 1e6),
      left_out != nullptr ? left_out : "count among the weights, unquantised and on every GPU"));
}

void check_workload(const ModelSpec& model, const Workload& workload, bool on_virtual_gpu) {
  const std::int64_t tp = workload.options.tp;
  if (workload.dtype == Dtype::stored) {
    if (!model.stored) {
      throw InputError(
          "--dtype stored needs a config with a quantization_config, and this has none");
    }
    if (!on_virtual_gpu) {
      throw InputError(fmt::format(
          "this checkpoint is stored as {}, which only a virtual GPU can hold; use --gpu, or "
          "another --dtype",
          model.stored->name));
    }
  }
  // Whole experts need not divide, and sharding checks the rest.
  if (!model.layers.empty() && !workload.options.ep) check_tp(model, workload.dtype, tp);
  if (tp > 1 && !on_virtual_gpu) {
    throw InputError(fmt::format(
        "--tp {} runs one GPU's share of the model, which only a virtual GPU can do; use --gpu",
        tp));
  }
}

void add_unanswered_reads_warning(Run& run) {
  if (run.unanswered_reads.empty()) return;
  doubt(run, "unanswered_reads",
        "the model read values that the virtual GPU does not compute, most often at " +
            run.unanswered_reads[0].place + ".");
}

}  // namespace memprof

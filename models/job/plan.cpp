#include "models/job/plan.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "base/text.hpp"
#include "base/units.hpp"
#include "memprof/error.hpp"
#include "models/architecture/shard.hpp"
#include "models/formats/config.hpp"
#include "models/job/calibration.hpp"
#include "models/job/engine_choice.hpp"
#include "models/job/input_shape.hpp"
#include "models/job/vllm_run.hpp"
#include "models/runtimes/traits.hpp"
#include "profile/names.hpp"
#include "profile/runs.hpp"

namespace memprof {
namespace {

template <class T>
std::vector<T> without_repeats(const std::vector<T>& values) {
  std::vector<T> result;
  for (const T& value : values) {
    if (std::ranges::find(result, value) == result.end()) result.push_back(value);
  }
  return result;
}

std::vector<DeviceChoice> devices_of(const Request& request) {
  return choose_devices(request.gpus, request.gpu_memory_bytes, request.device);
}

std::vector<std::int64_t> read_contexts(const Request& request, const ModelSource& model) {
  const std::int64_t limit = model.spec.max_context;
  std::vector<std::int64_t> contexts = without_repeats(request.contexts);
  if (contexts.empty() && sizes_pool(request.options)) contexts = {limit};
  if (contexts.empty()) contexts = default_contexts(limit, request.new_tokens);
  std::ranges::sort(contexts);
  if (contexts.back() > limit) {
    throw InputError(fmt::format("--context {} is past the limit of {}, which is {} tokens",
                                 contexts.back(), printable(model.name), limit));
  }
  if (contexts.front() <= request.new_tokens) {
    throw InputError(fmt::format(
        "a context of {} leaves no prompt beside {} new tokens; the context counts both, so raise "
        "--context (the model's limit is {}) or lower --new-tokens",
        contexts.front(), request.new_tokens, limit));
  }
  return contexts;
}

void check_quality_tokens(const Request& request, const ModelSpec& model) {
  if (request.quality_tokens.empty()) return;
  check_range("the number of ids in --tokens", std::ssize(request.quality_tokens), 2,
              std::min(most_quality_tokens, model.max_context));
  for (const std::int64_t id : request.quality_tokens) {
    check_range("an id in --tokens", id, 0, model.vocabulary() - 1);
  }
}

std::vector<Dtype> read_dtypes(const Request& request, const ModelSpec& spec, Plan& plan) {
  const bool may_be_virtual = plan.devices.empty() || std::holds_alternative<Gpu>(plan.devices[0]);
  std::vector<Dtype> dtypes = without_repeats(request.dtypes);
  if (dtypes.empty()) {
    dtypes = {own_dtype(spec)};
    if (plan.sizes_pool && dtypes[0] == Dtype::fp32) {
      dtypes = {Dtype::bf16};
      plan.notes.emplace_back("For an FP32 checkpoint, vLLM's --dtype auto is bf16.");
    } else if (!spec.checkpoint_dtype && !spec.stored) {
      plan.notes.emplace_back("The config names no dtype, so auto is fp32.");
    }
  }
  const std::string name = lower_case(request.model_name);
  const auto is_named = [&](const char* format) { return name.find(format) != std::string::npos; };
  if (!spec.stored && std::ranges::any_of(std::array{"fp8", "fp4", "awq", "gptq"}, is_named)) {
    plan.notes.emplace_back(
        "WARNING: the name suggests a quantised checkpoint, but its files do not say so. With "
        "--dtype auto, these figures are for the unquantised model.");
  }
  std::vector<std::string> others;
  for (const Dtype dtype : dtypes) {
    const Workload workload{.dtype = dtype, .options = request.options};
    if (plan.installed && !plan.sizes_pool) check_installed(workload, may_be_virtual);
    check_workload(spec, workload, may_be_virtual);
    if (plan.sizes_pool && spec.stored && !is_quantized(dtype)) {
      plan.notes.push_back(fmt::format(
          "The weights stay {}: vLLM's --dtype is that of the activations.", spec.stored->name));
    } else if (dtype != Dtype::stored) {
      others.push_back(name_of(dtype));
    }
  }
  if (spec.stored && !others.empty()) {
    plan.notes.push_back(fmt::format(
        "The checkpoint is stored as {}. The runs in {} set that aside; --dtype auto keeps it.",
        spec.stored->name, joined(others)));
  }
  return dtypes;
}

RunnerOptions options_for(const Request& request, Dtype dtype, Plan& plan) {
  RunnerOptions options = request.options;
  if (plan.installed && !options.runtime_version) options.runtime_version = any_version;
  options = plan.installed ? options.resolved() : settled(options);
  const auto& stored = plan.spec()->stored;
  const bool keeps_format = dtype == Dtype::stored || (plan.sizes_pool && !is_quantized(dtype));
  if (!keeps_format || !stored || !stored->fp8_cache || options.kv_dtype != KvDtype::model)
    return options;
  const bool uses_it = traits_of({.runtime = options.runtime}).serves_users;
  if (uses_it) options.kv_dtype = KvDtype::fp8;
  plan.notes.emplace_back(uses_it ? "The KV cache is FP8, as the checkpoint asks."
                                  : "The checkpoint asks for an FP8 KV cache, which serving "
                                    "engines give it and Transformers does not.");
  return options;
}

Plan plan_script(const Request& request) {
  const Request plain;
  const RunnerOptions options{.allocator = request.options.allocator};
  if (!request.dtypes.empty() || !request.contexts.empty() || request.batches != plain.batches ||
      request.new_tokens != plain.new_tokens || request.options != options) {
    throw InputError(
        "a TorchScript model runs as it was saved, on --input-shape; of the flags that describe a "
        "generation, only --allocator applies");
  }
  for (const std::string& shape : request.input_shapes) parse_input_shape(shape);
  const std::filesystem::path file = request.model;
  if (std::error_code error; !std::filesystem::is_regular_file(file, error)) {
    throw InputError(fmt::format("--input-shape is for a TorchScript file, and {} is not a file",
                                 in_quotes(request.model)));
  }
  return {.model_name = request.model_name.empty() ? file.filename().string() : request.model_name,
          .model =
              Script{.file = std::filesystem::absolute(file), .input_shapes = request.input_shapes},
          .devices = devices_of(request),
          .workloads = {{.options = options.resolved()}}};
}

}  // namespace

std::vector<std::int64_t> default_contexts(std::int64_t max_context, std::int64_t new_tokens) {
  const std::int64_t longest =
      std::min(max_context, std::max(32 * kib, std::min(max_context, 2 * new_tokens)));
  std::vector<std::int64_t> contexts = {longest};
  auto context = static_cast<std::int64_t>(std::bit_floor<std::uint64_t>(longest - 1));
  for (; contexts.size() < 6 && context > new_tokens; context /= 2) {
    contexts.insert(contexts.begin(), context);
  }
  return contexts;
}

void check_request(const Request& request) {
  if (request.model.empty()) throw InputError("--model is empty (memprof list models)");
  devices_of(request);
  check_owners(request.options);
  if (sizes_pool(request.options)) check_vllm_request(request);
  if (request.calibration && (request.gpus.empty() || !request.input_shapes.empty()))
    throw InputError("--calibrate is for a language model's predicted times, so it needs --gpu");
  if (request.engine == EngineChoice::builtin) settled(request.options);
  check_range("--new-tokens", request.new_tokens, 1, largest_context);
  check_range("--repeats", request.repeats, 0, most_repeats);
  if (request.batches.empty()) throw InputError("--batch is empty");
  for (const std::int64_t batch : request.batches) check_range("--batch", batch, 1, most_batch);
  for (const std::int64_t context : request.contexts) {
    check_range("--context", context, 2, largest_context);
  }
  if (const auto chunk = request.options.prefill_chunk) {
    check_range("--prefill-chunk", *chunk, 1, std::int64_t{1} << 32);
  }
  const bool quantized = std::ranges::any_of(request.dtypes, is_quantized);
  if (!request.quality_tokens.empty() && (request.weights != Weights::real || !quantized)) {
    throw InputError(
        "--tokens measures quality, which needs --weights real and --dtype int8, int4 or fp8");
  }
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
  if (!model.layers.empty()) check_tp(model, workload.dtype, tp);
  if (tp > 1 && !on_virtual_gpu) {
    throw InputError(fmt::format(
        "--tp {} runs one GPU's share of the model, which only a virtual GPU can do; use --gpu",
        tp));
  }
}

Plan make_plan(const Request& request) {
  check_request(request);
  if (!request.input_shapes.empty()) return plan_script(request);
  ModelSource model = load_model_source(request.model, request.weights);
  if (!request.model_name.empty()) model.name = request.model_name;
  const ModelSpec& spec = model.spec;
  Plan plan{.model_name = model.name, .model = model, .devices = devices_of(request)};
  plan.notes = spec.notes;
  plan.sizes_pool = sizes_pool(request.options);
  choose_engine(request, model, plan);
  if (plan.sizes_pool && plan.devices.empty()) {
    plan.devices = {fallback_gpu()};
    plan.notes.emplace_back("No --gpu was named, so this is a virtual T4.");
  }
  check_quality_tokens(request, spec);
  if (request.calibration) plan.predictor = calibrate(*request.calibration, spec);
  for (const DeviceChoice& device : plan.devices) {
    if (const auto* gpu = std::get_if<Gpu>(&device)) plan.predictor.cards.push_back(*gpu);
  }
  if (plan.installed && plan.predictor.eager == Launcher::builtin)
    throw InputError(
        "the profile for --calibrate timed the built-in decoder, which says little of "
        "Transformers; time that with --engine installed");
  if (spec.vision_parameters > 0 && !plan.installed) {
    plan.notes.push_back(
        fmt::format("Its vision tower has {} M parameters, which {}. No image is sent.",
                    format_figure(static_cast<double>(spec.vision_parameters) / 1e6),
                    loads_vision(spec, settled(request.options))
                        ? "count among the weights, unquantised and on every GPU"
                        : "Transformers' class for text leaves out, and --runtime server counts"));
  }

  const std::vector<Dtype> dtypes = read_dtypes(request, spec, plan);
  const std::vector<std::int64_t> contexts = read_contexts(request, model);
  const std::vector<std::int64_t> batches = without_repeats(request.batches);
  const std::int64_t runs = std::ssize(dtypes) * std::ssize(batches) * std::ssize(contexts) *
                            std::max<std::int64_t>(1, std::ssize(plan.devices));
  check_range("the number of runs in the sweep", runs, 1, most_runs);
  for (const Dtype dtype : dtypes) {
    const RunnerOptions options = options_for(request, dtype, plan);
    for (const std::int64_t batch : batches) {
      for (const std::int64_t context : contexts) {
        plan.workloads.push_back({.dtype = dtype,
                                  .batch = batch,
                                  .context = context,
                                  .new_tokens = request.new_tokens,
                                  .options = options});
      }
    }
  }
  return plan;
}

}  // namespace memprof

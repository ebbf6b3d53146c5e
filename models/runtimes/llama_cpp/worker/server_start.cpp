// Follows server_prepare_params and server_context::load_model, in llama.cpp's tools/server.
#include "models/runtimes/llama_cpp/worker/server_start.hpp"

#include <arg.h>
#include <common.h>
#include <llama-context.h>
#include <llama-cpp.h>
#include <llama-ext.h>
#include <llama-model.h>
#include <mtmd.h>
#include <speculative.h>

#include "base/units.hpp"
#include "models/runtimes/llama_cpp/worker/backend.hpp"
#include "models/runtimes/llama_cpp/worker/graph_work.hpp"

namespace memprof::llama_cpp {
namespace {

constexpr int usual_slots = 4;
/// Those that the server makes near the end of each prompt, whatever their spacing.
constexpr std::int64_t closing_checkpoints = 2;

template <class Pointer>
Pointer loaded(Pointer pointer, const char* what) {
  if (!pointer) throw std::runtime_error(std::string("it cannot load ") + what);
  return pointer;
}

/// llama.cpp's own parser gives each flag its meaning. It reads no variable or file of settings.
common_params parameters_of(const std::vector<std::string>& arguments) {
  common_params params;
  const common_params_context parser = common_params_parser_init(params, LLAMA_EXAMPLE_SERVER);
  for (auto word = arguments.begin(); word != arguments.end(); ++word) {
    const std::string& flag = *word;
    const auto names = [&](const auto& list) { return std::ranges::count(list, flag) > 0; };
    const auto option = std::ranges::find_if(parser.options, [&](const common_arg& one) {
      return names(one.args) || names(one.args_neg);
    });
    if (option == parser.options.end()) throw std::runtime_error("it has no flag " + flag);
    try {
      if (option->handler_void != nullptr) option->handler_void(params);
      if (option->handler_bool != nullptr) option->handler_bool(params, names(option->args));
      if (option->handler_int != nullptr) option->handler_int(params, std::stoi(*++word));
      if (option->handler_string != nullptr) option->handler_string(params, *++word);
    } catch (const std::exception& error) {
      throw std::runtime_error(fmt::format("{} {}: {}", flag, *word, error.what()));
    }
  }
  params.no_alloc = true;
  params.load_mode = LLAMA_LOAD_MODE_NONE;
  params.cpuparams.n_threads = params.cpuparams_batch.n_threads = 1;
  // Each list ends in an empty entry, and --fit writes its own overrides into the rest.
  params.tensor_buft_overrides.resize(llama_max_tensor_buft_overrides());
  common_params_speculative& speculative = params.speculative;
  if (auto& own = speculative.draft.tensor_buft_overrides; !own.empty()) own.emplace_back();
  if (!params.kv_overrides.empty()) params.kv_overrides.emplace_back();
  if (speculative.has_dft() && speculative.types == common_params().speculative.types) {
    const auto types = common_speculative_types_from_gguf(speculative.draft.mparams.path);
    if (!types.empty()) speculative.types = types;
  }
  if (params.mmproj_device == nullptr && !params.devices.empty()) {
    params.mmproj_device = params.devices[0];
    params.mmproj_use_gpu &= params.mmproj_device != nullptr;
  }
  if (params.n_parallel < 0) {
    params.n_parallel = usual_slots;
    params.kv_unified = true;
  }
  if (params.embedding) params.n_batch = std::min(params.n_batch, params.n_ubatch);
  const common_speculative_output_limits outputs = common_speculative_get_output_limits(
      params.n_batch, params.n_parallel, common_speculative_n_max(&speculative));
  const bool pools = params.embedding || params.pooling_type > LLAMA_POOLING_TYPE_NONE;
  params.n_outputs_max = pools ? params.n_batch : outputs.total;
  params.n_outputs_max_per_seq = pools ? 1 : outputs.per_seq;
  return params;
}

/// Its weights and its compute buffer for the largest image. --fit leaves room for them.
void add_projector(common_params& params, Start& start) {
  mtmd_context_params wanted = mtmd_context_params_default();
  wanted.use_gpu = params.mmproj_use_gpu;
  wanted.device = params.mmproj_device;
  wanted.flash_attn_type = params.flash_attn_type;
  wanted.image_min_tokens = params.image_min_tokens;
  wanted.image_max_tokens = params.image_max_tokens;
  wanted.batch_max_tokens = params.mtmd_batch_max_tokens;
  const auto usage = mtmd_get_memory_usage(params.mmproj.path.c_str(), wanted).backend_mem_usage;
  loaded(!usage.empty(), "the projector");
  for (const auto& [device, bytes] : usage) {
    start.places[place_of(device)].buffers["projector"] += static_cast<std::int64_t>(bytes);
    if (place_of(device) < cards().size()) params.fit_params_target[place_of(device)] += bytes;
  }
}

/// Adds what `action` allocates to the buffers that have `name`.
void count_as(const char* name, Start& start, const auto& action) {
  const std::vector<std::int64_t> before = allocated_bytes();
  action();
  for (std::size_t i = 0; i < before.size(); ++i)
    start.places[i].buffers[name] += allocated_bytes()[i] - before[i];
}

/// As llama_context::sched_reserve, which gives its pipeline up if a card has no room for that.
llama_context_ptr context_for(llama_model& model, const llama_context_params& params) {
  const auto make = [&](bool may_pipeline) {
    offer_events(may_pipeline);
    llama_context* context = llama_init_from_model(&model, params);
    offer_events(true);
    return llama_context_ptr(loaded(context, "the model's context"));
  };
  llama_context_ptr context = make(true);
  const bool overflows =
      std::ranges::any_of(llama_get_memory_breakdown(context.get()), [](const auto& entry) {
        const std::size_t place = place_of(entry.first);
        return place < cards().size() &&
               std::cmp_greater(entry.second.total(), cards()[place].free_bytes);
      });
  return overflows && context->get_cparams().pipeline_parallel ? make(false) : std::move(context);
}

/// Tells recurrent state, and the matrices that rotate a quantised cache, from the KV cache.
/// Returns the bytes of one checkpoint: a slot's recurrent state and sliding windows, which cannot
/// be wound back.
std::int64_t split_cache(const std::set<const ggml_tensor*>& caches, Start& start) {
  std::int64_t checkpoint = 0;
  for (const ggml_tensor* tensor : caches) {
    const std::string_view name = tensor->name;
    const auto bytes = static_cast<std::int64_t>(ggml_nbytes(tensor));
    const bool is_state = name.starts_with("cache_r_") || name.starts_with("cache_s_");
    if (is_state || name.find("_rot_") != name.npos) {
      auto& buffers = start.places[place_of(ggml_backend_buffer_get_type(tensor->buffer))].buffers;
      buffers["kv_cache"] -= bytes;
      buffers[is_state ? "recurrent_state" : "rotation"] += bytes;
      checkpoint += is_state ? bytes / tensor->ne[1] : 0;
    } else if (tensor->ne[1] < start.slot_context) {
      checkpoint += bytes / ggml_nrows(tensor) * std::min(start.window, tensor->ne[1]);
    }
  }
  return checkpoint;
}

}  // namespace

Start start_as_server(const Question& question) {
  common_params params = parameters_of(question.arguments);
  Start start{.places = std::vector<Place>(cards().size() + 1)};
  if (!params.mmproj.path.empty()) add_projector(params, start);

  llama_model_params model_params = common_model_params_to_llama(params);
  llama_context_params context_params = common_context_params_to_llama(params);
  common_fit_apply(params, model_params, context_params);
  const llama_model_ptr model(
      loaded(common_model_load(params.model.get_paths(), model_params), "the model"));
  llama_context_ptr context;
  count_as("output", start, [&] { context = context_for(*model, context_params); });
  count_as("adapters", start, [&] {
    // The model frees them.
    for (common_adapter_lora_info& adapter : params.lora_adapters)
      adapter.ptr =
          loaded(llama_adapter_lora_init(model.get(), adapter.path.c_str()), "an adapter");
  });
  common_set_adapter_lora(context.get(), params.lora_adapters);
  context->sched_reserve();
  for (const auto& [type, bytes] : llama_get_memory_breakdown(context.get())) {
    auto& buffers = start.places[place_of(type)].buffers;
    buffers["model"] += static_cast<std::int64_t>(bytes.model);
    buffers["kv_cache"] += static_cast<std::int64_t>(bytes.context);
    buffers["compute"] += static_cast<std::int64_t>(bytes.compute);
  }
  for (const auto& [name, tensor] : model->tensors_by_name) {
    if (name.ends_with("exps.weight") && tensor->buffer != nullptr)
      start.places[place_of(ggml_backend_buffer_get_type(tensor->buffer))].expert_bytes +=
          static_cast<std::int64_t>(ggml_nbytes(tensor));
  }

  if (params.speculative.has_dft() || model_params.load_mtp) {
    common_params draft_params = common_base_params_to_speculative(params);
    const auto draft =
        common_speculative_init_from_params(draft_params, model.get(), context.get());
    // MTP runs on the model's own weights, unless it has a file.
    for (const auto& [type, bytes] :
         llama_get_memory_breakdown(loaded(draft->context(), "the draft")))
      start.places[place_of(type)].buffers["draft"] +=
          static_cast<std::int64_t>(bytes.total() - (draft->model() != nullptr ? 0 : bytes.model));
  }

  start.context = llama_n_ctx(context.get());
  start.slot_context = llama_n_ctx_seq(context.get());
  start.slots = params.n_parallel;
  start.is_unified = params.kv_unified;
  start.gpu_layers = llama_model_n_devices(model.get()) > 0 ? model->n_gpu_layers() : 0;
  start.window = llama_model_n_swa(model.get());
  start.embeds = context->get_cparams().embeddings || llama_get_memory(context.get()) == nullptr;
  start.is_pipelined = context->get_cparams().pipeline_parallel;
  // Caches that are not unified have a graph only for all of their slots.
  const std::int64_t users = std::min(question.users, start.slots);
  start.sequences = start.is_unified ? users : start.slots;
  start.prompt_tokens = std::max<std::int64_t>(start.sequences, llama_n_ubatch(context.get()));
  const auto caches = add_graph(*context, start.prompt_tokens, &Place::prompt, start);
  add_graph(*context, start.sequences, &Place::generation, start);

  auto& host = start.places.back().buffers;
  const std::int64_t checkpoints = std::min<std::int64_t>(
      params.n_ctx_checkpoints,
      start.slot_context / std::max(1, params.checkpoint_min_step) + closing_checkpoints);
  host["checkpoints"] = split_cache(caches, start) * checkpoints * users;
  host["prompt_cache"] = std::max(0, params.cache_ram_mib) * mib;
  return start;
}

}  // namespace memprof::llama_cpp

#include "models/job/gguf_source.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <sstream>

#include "base/text.hpp"
#include "models/formats/ollama.hpp"
#include "models/job/plan.hpp"
#include "models/runtimes/llama_buffers.hpp"
#include "models/runtimes/traits.hpp"
#include "profile/findings.hpp"
#include "profile/names.hpp"

namespace memprof {
namespace {

constexpr std::int64_t most_llama_slots = 256;
constexpr std::int64_t largest_ubatch = 65536;

/// Ollama hands these to llama.cpp. For most others it has an engine of its own.
bool ollama_uses_llama_cpp(const std::string& architecture) {
  return architecture == "llama" || architecture == "qwen2" || architecture == "phi3";
}

void warn_of_companions(Run& run, std::int64_t bytes, const char* loader) {
  if (bytes == 0) return;
  warn(run, "companion_files",
       fmt::format("The figures leave out a projector or adapter of {{bytes}}, and its compute "
                   "buffer. {}.",
                   loader),
       {{"bytes", bytes}});
}

Gguf read_remote(const Request& request, Run& run) {
  for (const RemoteGguf& file : request.remote_files) {
    if (file.header.empty() && file.name != request.model)
      warn_of_companions(run, file.bytes, "llama-server -hf loads it unless given --no-mmproj");
  }
  return read_gguf_parts(request.model, [&](const std::string& name) {
    const auto file = std::ranges::find(request.remote_files, name, &RemoteGguf::name);
    if (file == request.remote_files.end()) throw InputError("it is missing");
    std::istringstream header(file->header);
    return read_gguf(header, file->bytes);
  });
}

Gguf read_local(const std::string& model, Run& run) {
  if (std::error_code error; std::filesystem::exists(model, error) || model.ends_with(".gguf")) {
    if (std::filesystem::is_directory(model, error))
      throw InputError("it is a folder; give --model one GGUF file");
    return read_gguf_parts(model);
  }
  const std::optional<OllamaModel> pulled = find_ollama_model(model);
  if (!pulled) {
    throw InputError(fmt::format(
        "it is not a GGUF file, ORG/REPO:QUANT, or a model that Ollama has pulled to {}",
        ollama_stores_text()));
  }
  Gguf gguf = read_gguf_parts(pulled->gguf);
  warn_of_companions(run, pulled->companion_bytes, "Ollama loads it with the model");
  if (!ollama_uses_llama_cpp(gguf.architecture())) {
    warn(run, "ollama_engine",
         "These are llama.cpp's buffers. Ollama may run this architecture in an engine of its own, "
         "whose KV and compute buffers differ.");
  }
  return gguf;
}

ModelInfo describe_gguf(const Gguf& gguf, const std::string& name) {
  if (gguf.tensors.empty()) throw InputError("it holds no tensors");
  if (gguf.architecture() == "clip" || gguf.weight("token_embd") == nullptr)
    throw InputError("it is not a language model, but perhaps its projector or an adapter");
  ModelInfo info{.name = name,
                 .architecture = gguf.architecture(),
                 .max_context = gguf.setting("context_length"),
                 .stored_as = "GGUF"};
  if (info.max_context < 2) throw InputError("the header does not give the model's context");
  for (const auto& [key, tensor] : gguf.tensors) {
    info.parameters = plausible_bytes(static_cast<double>(info.parameters + tensor.elements));
  }
  if (const std::int64_t window = llama_cache(gguf, {.context_tokens = cell_step}).window)
    info.sliding_window = window;
  return info;
}

}  // namespace

void check_gguf_request(const Request& request) {
  const Request plain;
  const RunnerOptions& options = request.options;
  const char* runs_nothing = "its buffers are worked out, and nothing is run";
  const auto refuse = [&](bool given, const std::string& flag, const char* why) {
    if (given) throw InputError(fmt::format("{} means nothing to llama.cpp here: {}", flag, why));
  };
  refuse(std::ranges::any_of(request.dtypes, [](Dtype dtype) { return dtype != Dtype::stored; }),
         "--dtype", "the file fixes the weights' types, so choose another file");
  refuse(!request.device.empty(), "--device", "name the card with --gpu");
  refuse(request.new_tokens != plain.new_tokens, "--new-tokens", "it reserves the whole --context");
  refuse(options.kv_cache == KvCache::dynamic, "--kv-cache dynamic",
         "it reserves the whole --context");
  refuse(options.kv_dtype == KvDtype::int8 || options.kv_dtype == KvDtype::fp8,
         "--kv-dtype " + name_of(options.kv_dtype), "choose q8_0 or q4_0");
  refuse(options.attention == Attention::repeat_kv, "--attention repeat-kv",
         "fused is its -fa on, and eager its -fa off");
  refuse(options.logits != plain.options.logits, "--logits",
         "it reserves those of a whole --ubatch");
  refuse(options.allocator != plain.options.allocator, "--allocator", "that is PyTorch's");
  refuse(options.tp != 1, "--tp", "the rules are for one card");
  for (const auto& [given, flag] :
       {std::pair(request.weights != plain.weights, "--weights"),
        {request.repeats != plain.repeats && request.repeats != 0, "--repeats"},
        {!request.quality_tokens.empty(), "--tokens"},
        {!request.input_shapes.empty(), "--input-shape"},
        {request.calibration.has_value(), "--calibrate"},
        {request.engine != plain.engine, "--engine"},
        {!request.python.empty(), "--python"},
        {!request.launcher.empty(), "--launcher"},
        {request.jobs != plain.jobs, "--jobs"},
        {request.resume.has_value(), "--resume"}})
    refuse(given, flag, runs_nothing);

  if (options.prefill_chunk) check_range("--ubatch", *options.prefill_chunk, 1, largest_ubatch);
  if (options.gpu_layers) check_range("--gpu-layers", *options.gpu_layers, 0, largest_context);
  for (const std::int64_t batch : request.batches)
    check_range("--batch", batch, 1, most_llama_slots);
  check_request(request);
  traits_of(options);
}

GgufSource load_gguf_source(const Request& request) {
  check_gguf_request(request);
  const bool remote = !request.remote_files.empty();
  const std::string own_name = request.model.ends_with(".gguf")
                                   ? std::filesystem::path(request.model).filename().string()
                                   : request.model;
  GgufSource source;
  Run warned;
  try {
    source.gguf = remote ? read_remote(request, warned) : read_local(request.model, warned);
    source.info =
        describe_gguf(source.gguf, request.model_name.empty() ? own_name : request.model_name);
    for (const std::int64_t context : request.contexts) {
      if (context <= source.info.max_context) continue;
      throw InputError(fmt::format("--context {} is past its limit, which is {} tokens", context,
                                   source.info.max_context.value_or(0)));
    }
    llama_settings(source.gguf, {.context = cell_step, .options = settled(request.options)});
  } catch (const InputError& error) {
    throw InputError(
        fmt::format("cannot size {} for llama.cpp: {}", in_quotes(request.model), error.what()));
  }
  source.findings = warned.findings;
  if (remote) source.notes.push_back(fmt::format("From the header of {}.", request.model));
  return source;
}

}  // namespace memprof

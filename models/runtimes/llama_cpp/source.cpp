#include "models/runtimes/llama_cpp/source.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <sstream>

#include "models/formats/gguf/ollama.hpp"
#include "models/runtimes/llama_cpp/buffers.hpp"
#include "models/runtimes/options.hpp"
#include "models/runtimes/runtime.hpp"
#include "profile/findings.hpp"

namespace memprof::llama_cpp {
namespace {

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
    if (file.header.empty() && file.name != request.model &&
        setting_of(request.options, "mmproj-auto") != "false")
      warn_of_companions(run, file.bytes, "llama-server -hf loads it unless given --no-mmproj");
  }
  return read_gguf_parts(request.model, [&](const std::string& name) {
    const auto file = std::ranges::find(request.remote_files, name, &RemoteGguf::name);
    if (file == request.remote_files.end()) throw InputError("it is missing");
    std::istringstream header(file->header);
    return read_gguf(header, file->bytes);
  });
}

/// A name in Ollama's store becomes its file's.
Gguf read_local(std::string& model, Run& run) {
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
  model = pulled->gguf;
  Gguf gguf = read_gguf_parts(model);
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
  info.digest = digest_of(std::to_string(gguf.tensor_bytes));
  return info;
}

}  // namespace

GgufSource load_gguf_source(const Request& request) {
  const bool remote = !request.remote_files.empty();
  const std::string own_name = request.model.ends_with(".gguf")
                                   ? std::filesystem::path(request.model).filename().string()
                                   : request.model;
  GgufSource source;
  Run warned;
  source.path = remote ? "" : request.model;
  source.gguf = remote ? read_remote(request, warned) : read_local(source.path, warned);
  source.info =
      describe_gguf(source.gguf, request.model_name.empty() ? own_name : request.model_name);
  source.findings = warned.findings;

  return source;
}

}  // namespace memprof::llama_cpp

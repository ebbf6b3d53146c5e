#include "models/runtimes/llama_cpp/source.hpp"

#include <sstream>

#include "models/formats/gguf/ollama.hpp"
#include "models/runtimes/options.hpp"

namespace memprof::llama_cpp {
namespace {

/// llama-server's setting for each role of a file that comes with the model.
const std::map<std::string, std::string> setting_for_role = {
    {"projector", "mmproj"}, {"draft", "spec-draft-model"}, {"adapter", "lora"}};

Gguf read_remote(const Request& request, const std::string& first, const std::string& role) {
  return read_gguf_parts(first, [&](const std::string& name) {
    for (const RemoteGguf& file : request.remote_files) {
      if (file.name != name || file.role != role) continue;
      std::istringstream header(file.header);
      return read_gguf(header, file.bytes);
    }
    throw InputError("it is missing");
  });
}

void append(std::string& list, const std::string& item) {
  list += (list.empty() ? "" : ",") + item;
}

void add_file(GgufSource& source, const std::string& setting, const Gguf& gguf,
              const std::string& ending = "") {
  if (setting == "mmproj") source.projector_bytes = gguf.tensor_bytes;
  append(source.outlined[setting], source.files.emplace_back(gguf).path() + ending);
}

/// Those that `settings` name by their paths. An adapter's may end in :SCALE.
void add_local_companions(GgufSource& source, const RunnerOptions& settings) {
  for (const std::string setting : {"mmproj", "spec-draft-model", "lora", "lora-scaled"}) {
    const std::string value = setting_of(settings, setting);
    if (value.empty()) continue;
    for (const std::string& item :
         setting.starts_with("lora") ? split_at(value, ',') : Words{value}) {
      const std::string path =
          item.substr(0, setting == "lora-scaled" ? item.rfind(':') : item.npos);
      try {
        add_file(source, setting, read_gguf_parts(path), item.substr(path.size()));
      } catch (const InputError& error) {
        throw InputError(fmt::format("--{} {}: {}", setting, in_quotes(path), error.what()));
      }
    }
  }
}

void find_remote(const Request& request, GgufSource& source) {
  source.gguf = read_remote(request, request.model, "");
  const std::vector<std::string> parts = split_at(request.model_name, ':');
  const bool names_file = parts.back().ends_with(".gguf");
  source.named = {.model = names_file ? parts[0] : request.model_name, .model_setting = "hf-repo"};
  if (names_file) source.named.file = parts.back();
}

void find_local(const Request& request, GgufSource& source) {
  std::string& path = source.named.model = request.model;
  std::error_code error;
  if (std::filesystem::is_directory(path, error))
    throw InputError("it is a folder; give --model one GGUF file");
  if (!std::filesystem::exists(path, error) && !path.ends_with(".gguf")) {
    const std::optional<OllamaModel> pulled = find_ollama_model(path);
    if (!pulled) {
      throw InputError(
          "it is not a GGUF file, ORG/REPO:QUANT, or a model that Ollama has pulled to " +
          ollama_stores_text());
    }
    path = pulled->gguf;
    source.parameters = pulled->parameters;
    for (const auto& [role, file] : pulled->companions)
      append(source.named.options.settings[setting_for_role.at(role)], file);
  }
  source.gguf = read_gguf_parts(path);
}

ModelInfo describe_gguf(const Gguf& gguf, const std::string& name) {
  if (gguf.tensor_count == 0) throw InputError("it holds no tensors");
  if (!gguf.tensors.contains("token_embd.weight"))
    throw InputError("it is not a language model, but perhaps its projector or an adapter");
  ModelInfo info{.name = name,
                 .architecture = gguf.architecture(),
                 .max_context = gguf.setting("context_length"),
                 .stored_as = "GGUF"};
  if (info.max_context < 2) throw InputError("the header does not give the model's context");
  for (const auto& [key, tensor] : gguf.tensors)
    info.parameters += std::min(tensor.elements, 8 * tensor.bytes);
  if (const auto window = gguf.setting("attention.sliding_window"); window > 0)
    info.sliding_window = window;
  info.digest = digest_of(std::to_string(gguf.tensor_bytes));
  return info;
}

}  // namespace

GgufSource load_gguf_source(const Request& request) {
  GgufSource source;
  request.remote_files.empty() ? find_local(request, source) : find_remote(request, source);
  const std::string own_name = request.model.ends_with(".gguf")
                                   ? std::filesystem::path(request.model).filename().string()
                                   : request.model;
  source.info =
      describe_gguf(source.gguf, request.model_name.empty() ? own_name : request.model_name);
  std::erase_if(source.gguf.tensors, [&](const auto& tensor) {
    const std::string start = tensor.first.substr(0, tensor.first.find('.'));
    const bool is_tower = start == "v" || start == "a" || start == "mm";
    if (is_tower) source.projector_bytes = source.tower_bytes += tensor.second.bytes;
    return is_tower;
  });
  add_file(source, "model", source.gguf);
  add_local_companions(source, request.options);
  add_local_companions(source, source.named.options);
  for (const RemoteGguf& file : request.remote_files) {
    if (!file.role.empty() && !source.outlined.contains(setting_for_role.at(file.role)))
      add_file(source, setting_for_role.at(file.role), read_remote(request, file.name, file.role));
  }
  if (request.options.settings.contains("spec-draft-hf") &&
      !source.outlined.contains("spec-draft-model"))
    throw InputError("-hfd is read only beside a model on the hub; give the draft's file with -md");
  return source;
}

}  // namespace memprof::llama_cpp

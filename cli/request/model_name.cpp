#include "cli/request/model_name.hpp"

#include <fmt/format.h>

#include <fstream>

#include "base/files.hpp"
#include "base/text.hpp"
#include "models/formats/gguf/ollama.hpp"
#include "models/formats/source.hpp"
#include "profile/runs.hpp"

namespace memprof::cli {
namespace {

/// By its first bytes, since Ollama's files have no ending.
bool is_gguf_file(const std::string& path) {
  std::string magic(4, '\0');
  return is_file(path) && std::ifstream(path, std::ios::binary).read(magic.data(), 4) &&
         magic == "GGUF";
}

bool names_gguf(const std::string& model) {
  if (std::error_code error; std::filesystem::exists(model, error))
    return is_gguf_file(model) || (is_file(model) && lower_case(model).ends_with(".gguf"));
  if (lower_case(model).ends_with(".gguf")) return true;
  if (const auto address = hub::read_gguf_address(model))
    return !address->quant.empty() || lower_case(address->repository.id).ends_with("-gguf");
  if (find_preset(model) != nullptr) return false;
  const bool tagged = model.find(':') != std::string::npos && model.find('/') == std::string::npos;
  return tagged || find_ollama_model(model).has_value();
}

void fetch_checkpoint(hub::Repository& repository, Request& request) {
  repository.name_config(request);
  if (request.weights != Weights::real) return;
  Request without_weights = request;
  without_weights.weights = Weights::synthetic;
  without_weights.quality_tokens.clear();
  refuse_stored_weights(load_model_source(request.model, Weights::synthetic).spec);
  load_model(without_weights);
  repository.fetch_weights();
}

void find_draft(Request& request, const RequestFlags& flags) {
  const std::string name = runtime_of(request.options).draft_of(request.options);
  if (std::error_code error;
      name.empty() || (flags.opens_paths && std::filesystem::exists(name, error)))
    return;
  const auto address = hub::read_gguf_address(name);
  if (!address) throw InputError("there is no draft model " + in_quotes(name));
  Request draft;
  hub::Repository(address->repository.id, address->repository.revision, flags.asker)
      .name_config(draft);
  request.draft = draft.model;
}

}  // namespace

void choose_runtime_for_model(Request& request, const RequestFlags& flags) {
  const bool may_look =
      flags.opens_paths || (!flags.own_file && hub::read_gguf_address(request.model));
  if (runtime_of(request.options).format == ModelFormat::gguf || !may_look ||
      !names_gguf(request.model))
    return;
  const bool is_pulled =
      flags.opens_paths && !is_file(request.model) && find_ollama_model(request.model);
  const RuntimeModule& reader = *std::ranges::find_if(runtimes(), [&](const RuntimeModule& one) {
    return one.format == ModelFormat::gguf && one.owns_ollama_store == is_pulled;
  });
  if (flags.command || flags["--runtime"]) {
    throw InputError(
        fmt::format("{} is a GGUF model, which memprof sizes for {} only; give no other runtime",
                    in_quotes(request.model), reader.name));
  }
  set_runtime_key(request.options, reader.keys[0]);
}

void find_model(Request& request, const RequestFlags& flags,
                std::vector<std::vector<RemoteGguf>>* files) {
  find_draft(request, flags);
  const bool is_gguf = runtime_of(request.options).format == ModelFormat::gguf;
  if (flags.own_file) request.model_name = std::exchange(request.model, *flags.own_file);
  const auto address = hub::read_gguf_address(request.model);
  std::error_code error;
  // FOLDER/FILE.gguf has the form of ORG/REPO, and so has a name in Ollama's store.
  const bool is_local =
      !address || flags.own_file ||
      (flags.opens_paths &&
       (!request.input_shapes.empty() || std::filesystem::exists(request.model, error) ||
        (is_gguf && (lower_case(address->repository.id).ends_with(".gguf") ||
                     (!request.revision && find_ollama_model(request.model))))));
  if (is_local) {
    if (request.revision)
      throw InputError("--revision is for a hub model, given as ORG/REPO or ORG/REPO:QUANT");
    if (flags.opens_paths ||
        (!is_gguf && (flags.own_file || find_preset(request.model) != nullptr)))
      return;
    throw InputError(fmt::format("model {} is not {}; the server opens no path{}",
                                 in_quotes(request.model),
                                 is_gguf ? "a GGUF model on the hub, as ORG/REPO:QUANT"
                                         : "a preset (GET /api/options) or a hub id",
                                 is_gguf ? "" : ", so send a config.json as \"config\""));
  }
  // The commands that we print name a preset by its repository, which may be gated.
  const auto preset = std::ranges::find(presets(), request.model, &Preset::hub_id);
  if (flags.command && !request.revision && !is_gguf && preset != presets().end()) {
    request.model_name = std::exchange(request.model, preset->key);
    return;
  }
  const auto& [id, revision] = address->repository;
  hub::Repository repository(id, request.revision.value_or(revision), flags.asker);
  if (!is_gguf) return fetch_checkpoint(repository, request);
  if (files != nullptr && address->quant.empty() && !flags.command)
    *files = repository.every_gguf();
  if (files == nullptr || files->empty()) return repository.name_gguf(address->quant, request);
  request.model_name = id;
}

}  // namespace memprof::cli

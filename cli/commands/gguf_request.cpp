#include "cli/commands/gguf_request.hpp"

#include <fstream>

#include "base/text.hpp"
#include "cli/net/hub/repository.hpp"
#include "models/formats/ollama.hpp"
#include "models/formats/source.hpp"
#include "models/job/gguf_job.hpp"
#include "models/job/gguf_source.hpp"
#include "profile/options.hpp"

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
  if (const auto address = hub::read_gguf_address(model)) return !address->quant.empty();
  if (find_preset(model) != nullptr) return false;
  const bool tagged = model.find(':') != std::string::npos && model.find('/') == std::string::npos;
  return tagged || find_ollama_model(model).has_value();
}

}  // namespace

bool asks_for_gguf(const RequestFlags& flags) {
  const auto named = flags.options.find("runtime");
  const Flag runtime = named != flags.options.end() ? named->second : Flag();
  if (!runtime) return names_gguf(flags.model);
  RunnerOptions options;
  set_option(options, "runtime", *runtime);
  if (reads_gguf(options)) return true;
  if (!names_gguf(flags.model)) return false;
  throw InputError(in_quotes(flags.model) +
                   " is a GGUF model, which memprof sizes for llama.cpp only; leave out --runtime");
}

void complete_gguf_request(Request& request, const RequestFlags& flags) {
  if (!reads_gguf(request.options)) request.options.runtime = Runtime::llama_cpp;
  check_gguf_request(request);
  std::optional<hub::GgufAddress> address = hub::read_gguf_address(flags.model);
  // FOLDER/FILE.gguf has the form of ORG/REPO, and so has a name in Ollama's store.
  if (std::error_code error; !address || std::filesystem::exists(flags.model, error) ||
                             lower_case(address->repository.id).ends_with(".gguf") ||
                             (!flags.revision && find_ollama_model(flags.model))) {
    if (flags.revision) throw InputError("--revision is for a hub model, given as ORG/REPO:QUANT");
    return;
  }
  const auto& [id, revision] = address->repository;
  hub::Repository(id, flags.revision.value_or(revision)).name_gguf(address->quant, request);
}

}  // namespace memprof::cli

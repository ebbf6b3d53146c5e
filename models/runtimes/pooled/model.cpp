#include "models/runtimes/pooled/model.hpp"

#include <fmt/format.h>

#include "base/files.hpp"
#include "models/footprint/layout.hpp"

namespace memprof::pooled {
namespace {

std::string served_name_of(const Request& request) {
  const std::string& name = request.model_name.empty() ? request.model : request.model_name;
  if (const Preset* preset = find_preset(name); preset != nullptr && !is_file(name))
    return preset->hub_id;
  if (!request.model_name.empty() || !is_file(name)) return name;
  const std::filesystem::path file = std::filesystem::absolute(name).lexically_normal();
  return file.filename() == "config.json" ? file.parent_path() : "YOUR-CHECKPOINT";
}

}  // namespace

Model::Model(const Request& asked, std::string_view takes) : CheckpointModel(asked, takes) {
  const RunnerOptions& options = request.options;
  const RuntimeModule& runtime = runtime_of(options);
  check_layout(source.spec, options);
  // The rules copy the model for each layout, and most of a large one is its experts' names.
  for (LayerSpec& layer : source.spec.layers) {
    if (!layer.experts) continue;
    for (LinearSpec* linear : linears_of(layer.experts->stacked))
      std::fill(linear->parts.begin() + 1, linear->parts.end(), "");
  }
  if (const std::string name = runtime.draft_of(options); !name.empty())
    draft = load_model_source(request.draft.empty() ? name : request.draft, Weights::synthetic);
  if (options.gpus() > gpus_in_a_machine) {
    notes.push_back(
        fmt::format("Its {} GPUs are {} machines of {}, with a network between them. Each runs the "
                    "command, with its own --node-rank and the first one's address.",
                    options.gpus(), machines_for(options.gpus()), gpus_in_a_machine));
  }
  const std::string_view rules = runtime.versions[version_index(options)].name;
  const std::string version = options.runtime_version.value_or(std::string(rules));
  if (!installed && !(version + '.').starts_with(std::string(rules) + '.')) {
    notes.push_back(fmt::format("The rules of {0} {1} stand for {0} {2}.", runtime.name, rules,
                                printable(version)));
  }
}

Dtype Model::usual_dtype() const {
  const Dtype own = own_dtype(source.spec);
  return own == Dtype::fp32 ? Dtype::bf16 : own;
}

Deployment Model::named_deployment(const Workload& workload) const {
  if (loads_as(source.spec, workload.dtype))
    return {.model = served_name_of(request),
            .revision = request.revision,
            .options = workload.options};
  return {
      .model = fmt::format("YOUR-{}-CHECKPOINT", workload.dtype == Dtype::int8   ? "W8A8"
                                                 : workload.dtype == Dtype::int4 ? "GPTQ"
                                                                                 : "UNQUANTISED"),
      .options = workload.options};
}

}  // namespace memprof::pooled

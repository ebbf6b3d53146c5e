// The answers of `fit` as JSON and CSV.
#include <nlohmann/json.hpp>

#include "base/json.hpp"
#include "cli/render/fit.hpp"
#include "cli/render/formats/markup.hpp"
#include "cli/render/sections/sections.hpp"
#include "profile/names.hpp"
#include "profile/runs.hpp"

namespace memprof::render {
namespace {

OrderedJson fit_entry(const Fit& fit, const FitResult& result) {
  const auto value = [](const auto& optional) {
    return optional ? OrderedJson(*optional) : OrderedJson();
  };
  const std::optional<Workload> answer = answer_of(result);
  const Run run = result.found.run.value_or(Run{});
  OrderedJson entry = {{"gpu", result.gpu},
                       {"dtype", name_of(result.workload.dtype)},
                       {"batch", answer.value_or(result.workload).batch},
                       {"context", answer.value_or(result.workload).context},
                       {"headroom_bytes", value(run.memory.headroom_bytes)},
                       {"tp", result.workload.options.tp},
                       {"runtime", runtime_key(result.workload.options)},
                       {"cache_tokens", answer ? OrderedJson(cache_tokens(run)) : OrderedJson()},
                       {"capacity_bytes", result.capacity_bytes},
                       {"too_large", value(result.found.too_large)},
                       {"confirmed", result.found.confirmed},
                       {"runs", result.found.runs},
                       {"error", value(result.error)},
                       {"warnings", warning_texts(run)},
                       {"runtime_version", value(result.workload.options.runtime_version)},
                       {"kv_pool_bytes", value(run.memory.kv_pool_bytes)},
                       {"refusal", value(result.refusal)}};
  const Placement placement = run.placement.value_or(Placement{});
  entry["gpu_layers"] = value(placement.gpu_layers);
  const bool gguf = answer && fit.all_layers;
  entry["searched"] = result.is_placed          ? "gpu_layers"
                      : fit.axis == Axis::batch ? "batch"
                                                : "context";
  entry["all_layers"] = value(fit.all_layers);
  entry["host_bytes"] = gguf ? OrderedJson(sum_of(run.memory.host_buffers)) : OrderedJson();
  const auto flags = runtime_of(result.workload.options).flags;
  const auto& started = result.deployment;
  entry["llama_server_flags"] =
      gguf && started ? OrderedJson(joined(flags().write_flags({.options = started->options}), " "))
                      : OrderedJson();
  entry["command"] = started ? OrderedJson(result.command) : OrderedJson();
  entry["file"] = result.file.empty() ? OrderedJson() : OrderedJson(result.file);
  entry["file_bytes"] = result.file.empty() ? OrderedJson() : OrderedJson(result.file_bytes);
  entry["longest_context"] = value(result.longest_context);
  entry["host_expert_bytes"] = value(placement.host_expert_bytes);
  for (const auto& [key, phase] : {std::pair("prompt_tokens_per_s", early_prefill_phase),
                                   {"new_tokens_per_s", early_decode_phase}})
    entry[key] =
        tokens_per_s(run, phase) > 0 ? OrderedJson(tokens_per_s(run, phase)) : OrderedJson();
  entry["pp"] = result.workload.options.pp;
  entry["dp"] = result.workload.options.dp;
  entry["ep"] = result.workload.options.ep;
  if (!answer && !fit.seeks_placement)
    entry[fit.axis == Axis::batch ? "batch" : "context"] = nullptr;
  return entry;
}

OrderedJson fit_entries(const Fit& fit) {
  OrderedJson results = OrderedJson::array();
  for (const FitResult& result : fit.results) results.push_back(fit_entry(fit, result));
  return results;
}

}  // namespace

std::int64_t cache_tokens(const Run& run) {
  const Workload answer = run.workload.value_or(Workload{});
  return run.memory.kv_pool_tokens.value_or(answer.batch * answer.context);
}

std::string fit_as_json(const Fit& fit) {
  return readable_json({{"model", fit.model},
                        {"margin", fit.margin},
                        {"notes", fit.notes},
                        {"results", fit_entries(fit)}});
}

std::string fit_as_csv(const Fit& fit) {
  return csv_of(fit.model, fit_entry(fit, {}), fit_entries(fit));
}

}  // namespace memprof::render

// The smallest whole runtime: an engine that holds its weights and a cache, and nothing else.
#include <cmath>

#include "models/runtimes/checkpoint.hpp"
#include "models/runtimes/options.hpp"

namespace memprof::toy {
namespace {

const FlagTable& flag_table() {
  static const FlagTable table(
#include "embedded/flags.json.inc"
  );
  return table;
}

class Model : public CheckpointModel {
 public:
  explicit Model(const Request& asked) : CheckpointModel(asked, "") {
    add_workloads(workload_in(Dtype::bf16, false),
                  {counted_setting(request.options, "tokens").value_or(source.spec.max_context)});
  }

  Target start(const DeviceChoice& device, const JobCallbacks&) const override {
    return {.size = [this, gpu = std::get<Gpu>(device)](const Workload& workload, const Trial&) {
      Split split;
      split[Category::weights] = std::llround(weight_bytes(source.spec, workload.dtype));
      split[Category::kv_cache] =
          workload.batch *
          std::llround(cache_bytes(source.spec, workload.context, 2, workload.options.kv_dtype));
      Outcome outcome{
          .run = run_by_rule(gpu, workload),
          .deployment = Deployment{.model = request.model, .options = workload.options}};
      outcome.run.memory = {
          .peak_bytes = split.total(), .at_peak = split, .peak_allocated_bytes = split.total()};
      outcome.deployment->options.settings["tokens"] = std::to_string(workload.context);
      return outcome;
    }};
  }

  std::vector<Change> changes(const Run&) const override {
    return {option_change("a narrow cache", "kv_dtype", "fp8", Harm::cache_8bit)};
  }
};

}  // namespace

extern "C" const bool memprof_runtime_toy =
    add_runtime({.keys = {"toy"},
                 .name = "Toy",
                 .description = "a toy",
                 .takes = "--kv-dtype=fp8",
                 .follows_rules = true,
                 .flags = flag_table,
                 .load = [](const Request& request) -> std::unique_ptr<LoadedModel> {
                   return std::make_unique<Model>(request);
                 }});

}  // namespace memprof::toy

// Offloading, tiling and slicing in a Diffusers pipeline.
#include "analysis/advice.hpp"
#include "analysis/estimates/estimates.hpp"
#include "analysis/estimates/step.hpp"
#include "profile/runs.hpp"

namespace memprof {
namespace {

constexpr const char* vae_name = "vae";

using Resident = std::int64_t PipelineModel::*;

/// The step has a point for each of the pipeline's models, in their order.
EstimatedStep calls_of(const Run& run, const Pipeline& pipeline) {
  EstimatedStep step;
  for (const PipelineModel& model : pipeline.models) {
    RoleSplit& point = step.points.emplace_back();
    const PhaseResult* phase = find_phase(run, model.name);
    if (phase == nullptr || !phase->peak_bytes) continue;
    const std::int64_t weights = pipeline.offload == "model" ? model.weights_bytes
                                 : pipeline.offload == "sequential"
                                     ? model.layer_bytes
                                     : run.memory.at_peak.value_or(Split{})[Category::weights];
    point[Role::weights] = std::min(weights, *phase->peak_bytes);
    point[Role::activations] = *phase->peak_bytes - point[Role::weights];
  }
  return step;
}

/// Leaves on the card only what `resident` says of the model that is being called.
void offload(EstimatedStep& step, const Pipeline& pipeline, Resident resident) {
  for (std::size_t i = 0; i < pipeline.models.size(); ++i) {
    const PipelineModel& model = pipeline.models[i];
    step.points[i][Role::weights] = std::min(step.points[i][Role::weights], model.*resident);
  }
}

bool shrink_decoding(EstimatedStep& step, const Pipeline& pipeline, double share) {
  const auto vae = std::ranges::find(pipeline.models, vae_name, &PipelineModel::name);
  if (vae == pipeline.models.end() || share >= 1) return false;
  std::int64_t& bytes = step.points[vae - pipeline.models.begin()][Role::activations];
  bytes = std::llround(share * static_cast<double>(bytes));
  return true;
}

}  // namespace

std::vector<Recommendation> advise_pipeline(const Run& run) {
  if (!run.pipeline || run.pipeline->models.empty() || !run.memory.at_peak) return {};
  const Pipeline& pipeline = *run.pipeline;
  const std::string instead = pipeline.offload == "none" ? R"(, in place of .to("cuda"))"
                                                         : ", in place of the other offloading";
  const auto by_layer = [&](EstimatedStep& step) {
    offload(step, pipeline, &PipelineModel::layer_bytes);
    return pipeline.offload != "sequential";
  };
  const auto by_model = [&](EstimatedStep& step) {
    offload(step, pipeline, &PipelineModel::weights_bytes);
    return pipeline.offload == "none";
  };
  const auto tile = [&](EstimatedStep& step) {
    return shrink_decoding(step, pipeline, pipeline.tile_share);
  };
  const auto slice = [&](EstimatedStep& step) {
    return shrink_decoding(
        step, pipeline,
        1.0 / static_cast<double>(std::max<std::int64_t>(1, pipeline.decoded_images)));
  };
  std::vector<EstimatedChange> changes = {
      {.action = "offloading layer by layer, which is far slower",
       .setting = "pipe.enable_sequential_cpu_offload()" + instead,
       .apply = by_layer,
       .is_slow = true},
      {.action = "decoding in tiles",
       .setting = "pipe.vae.enable_tiling()",
       .apply = tile,
       .lossy = true},
      {.action = "offloading the models that wait",
       .setting = "pipe.enable_model_cpu_offload()" + instead,
       .apply = by_model},
      {.action = "decoding one image at a time",
       .setting = "pipe.vae.enable_slicing()",
       .apply = slice},
  };
  for (EstimatedChange& change : changes) change.library = "diffusers";
  std::vector<Recommendation> advice = weigh(run, calls_of(run, pipeline), changes);
  // A decoder's few large tensors leave more gaps than the estimate's margin covers.
  if (!advice.empty() && advice.front().goal == Goal::fit &&
      !run.memory.expandable_segments.value_or(false))
    advice.front().settings["pytorch"] = expandable_segments_variable;
  return advice;
}

}  // namespace memprof

// The JSON fields of a Run. docs/profile.schema.json describes the same ones.
#pragma once

#include "base/json_fields.hpp"
#include "memprof/run.hpp"
#include "profile/names.hpp"
#include "profile/runs.hpp"

namespace memprof {

void describe(auto& f, Split& split) {
  for (const Category category : all_categories) {
    f.required(name_of(category).c_str(), split[category]);
  }
}

/// Calls `visit(key, field)` for each. New ones go at the end: the CSV's columns are in this order.
void for_each_option(auto& options, auto visit) {
  visit("kv_cache", options.kv_cache);
  visit("kv_dtype", options.kv_dtype);
  visit("attention", options.attention);
  visit("logits", options.logits);
  visit("prefill_chunk", options.prefill_chunk);
  visit("allocator", options.allocator);
  visit("tp", options.tp);
  visit("runtime_version", options.runtime_version);
  visit("gpu_memory_utilization", options.gpu_memory_utilization);
  visit("max_num_seqs", options.max_num_seqs);
  visit("enforce_eager", options.enforce_eager);
  visit("gpu_layers", options.gpu_layers);
  visit("pp", options.pp);
  visit("dp", options.dp);
  visit("ep", options.ep);
}

template <class Fields>
void describe(Fields& f, Workload& workload) {
  f.required("dtype", workload.dtype);
  f.required("batch", workload.batch);
  f.required("context", workload.context);
  f.required("new_tokens", workload.new_tokens);
  RunnerOptions& options = workload.options;
  std::string runtime(runtime_key(options));
  f.if_set("runtime", runtime);
  for_each_option(options, [&](const char* key, auto& field) { f.if_set(key, field); });
  f.if_set("settings", options.settings);
  if constexpr (Fields::reading) {
    set_runtime_key(options, runtime);
    options = options.resolved();
  }
}

void describe(auto& f, Device& device) {
  f.required("kind", device.kind);
  f.required("name", device.name);
  f.always("capacity_bytes", device.capacity_bytes);
  f.if_set("gpu", device.gpu);
  f.if_set("compute_capability", device.compute_capability);
  f.if_set("multiprocessors", device.multiprocessors);
  f.if_set("index", device.index);
  f.if_set("ram_bytes", device.ram_bytes);
}

void describe(auto& f, TensorGroup& group) {
  f.always("module", group.module);
  f.required("category", group.category);
  f.required("bytes", group.bytes);
  f.always("tensors", group.tensors);
  f.if_set("role", group.role);
}

void describe(auto& f, HighPoint& point) {
  f.always("phase", point.phase);
  f.required("roles", point.roles);
}

void describe(auto& f, ThreadPeaks& peaks) {
  f.required("in_turns_bytes", peaks.in_turns_bytes);
  f.required("at_once_bytes", peaks.at_once_bytes);
}

void describe(auto& f, Memory& memory) {
  f.always("weights_bytes", memory.weights_bytes);
  f.always("kv_cache_bytes", memory.kv_cache_bytes);
  f.if_set("recurrent_state_bytes", memory.recurrent_state_bytes);
  f.always("activations_bytes", memory.activations_bytes);
  f.always("peak_bytes", memory.peak_bytes);
  f.always("at_peak", memory.at_peak);
  f.if_set("roles_at_peak", memory.roles_at_peak);
  f.if_set("trainable_weights_bytes", memory.trainable_weights_bytes);
  f.if_set("gradients_bytes", memory.gradients_bytes);
  f.if_set("optimizer_state_bytes", memory.optimizer_state_bytes);
  f.always("peak_allocated_bytes", memory.peak_allocated_bytes);
  f.always("peak_reserved_bytes", memory.peak_reserved_bytes);
  f.always("outside_allocator_bytes", memory.outside_allocator_bytes);
  f.always("footprint_bytes", memory.footprint_bytes);
  f.always("headroom_bytes", memory.headroom_bytes);
  f.if_set("peak_phase", memory.peak_phase);
  f.if_set("weight_bits", memory.weight_bits);
  f.if_set("kv_cache_bits", memory.kv_cache_bits);
  f.if_set("expandable_segments", memory.expandable_segments);
  f.if_set("outside_parts", memory.outside_parts);
  f.if_set("other_processes_bytes", memory.other_processes_bytes);
  f.if_set("kv_pool_bytes", memory.kv_pool_bytes);
  f.if_set("kv_pool_tokens", memory.kv_pool_tokens);
  f.if_set("pool_context", memory.pool_context);
  f.if_set("pool_sequences", memory.pool_sequences);
  f.if_set("pool_users", memory.pool_users);
  f.if_set("threads", memory.threads);
  f.if_set("host_buffers", memory.host_buffers);
  f.if_set("host_peak_bytes", memory.host_peak_bytes);
  f.if_set("host_pinned_bytes", memory.host_pinned_bytes);
  f.if_set("managed_bytes", memory.managed_bytes);
  f.if_set("groups_at_peak", memory.groups_at_peak);
  f.if_set("high_points", memory.high_points);
}

void describe(auto& f, CardBuffers& card) {
  f.required("gpu", card.gpu);
  f.required("capacity_bytes", card.capacity_bytes);
  f.required("buffers", card.buffers);
}

void describe(auto& f, Placement& placement) {
  f.if_set("layers", placement.layers);
  f.if_set("gpu_layers", placement.gpu_layers);
  f.if_set("host_expert_bytes", placement.host_expert_bytes);
  f.required("cards", placement.cards);
}

void describe(auto& f, Timing& time) {
  f.required("source", time.source);
  f.required("median_ms", time.median_ms);
  f.always("samples_ms", time.samples_ms);
  f.if_set("low_ms", time.low_ms);
  f.if_set("high_ms", time.high_ms);
  f.if_set("floor_ms", time.floor_ms);
  f.if_set("gpu_ms", time.gpu_ms);
  f.if_set("host_ms", time.host_ms);
}

void describe(auto& f, Ceilings& ceilings) {
  f.required("source", ceilings.source);
  f.required("bytes_per_s", ceilings.bytes_per_s);
  f.required("flops_per_s", ceilings.flops_per_s);
  f.if_set("operators_per_s", ceilings.operators_per_s);
}

void describe(auto& f, Roofline& roofline) {
  f.required("bytes", roofline.bytes);
  f.required("flops", roofline.flops);
  f.required("bandwidth_share", roofline.bandwidth_share);
  f.required("compute_share", roofline.compute_share);
  f.if_set("launch_share", roofline.launch_share);
  f.if_set("compute_bound_batch", roofline.compute_bound_batch);
}

void describe(auto& f, KernelTime& kernel) {
  f.required("name", kernel.name);
  f.always("module", kernel.module);
  f.required("launches", kernel.launches);
  f.required("total_ms", kernel.total_ms);
}

void describe(auto& f, PhaseTrace& trace) {
  f.required("launches", trace.launches);
  f.always("copies", trace.copies);
  f.always("copied_bytes", trace.copied_bytes);
  f.required("busy_ms", trace.busy_ms);
  f.required("busy_share", trace.busy_share);
  f.always("top_kernels", trace.top_kernels);
}

void describe(auto& f, PhaseOperators& operators) {
  f.required("launches", operators.launches);
  f.always("unpriced_launches", operators.unpriced_launches);
  f.required("host_calls", operators.host_calls);
  f.if_set("gpu_ms", operators.gpu_ms);
  f.if_set("floor_ms", operators.floor_ms);
  f.if_set("top", operators.top);
  f.if_set("transfer_ms", operators.transfer_ms);
  f.if_set("wait_ms", operators.wait_ms);
}

void describe(auto& f, StepPart& part) {
  f.required("name", part.name);
  f.always("calls", part.calls);
  f.always("time", part.time);
  f.required("operators", part.operators);
}

void describe(auto& f, Rent& rent) {
  f.required("cost_per_hour", rent.cost_per_hour);
  f.always("currency", rent.currency);
  f.always("source", rent.source);
}

void describe(auto& f, TrainingStep& step) {
  f.required("timed_steps", step.timed_steps);
  f.always("tokens", step.tokens);
  f.always("time", step.time);
  f.required("parts", step.parts);
}

void describe(auto& f, PhaseResult& phase) {
  f.required("name", phase.name);
  f.always("tokens", phase.tokens);
  f.always("peak_bytes", phase.peak_bytes);
  f.always("bound", phase.bound);
  f.always("time", phase.time);
  f.if_set("weight_only_time", phase.weight_only_time);
  f.always("repetitions", phase.repetitions);
  f.always("allocations", phase.allocations);
  f.if_set("attention_kernels", phase.attention_kernels);
  f.if_set("roofline", phase.roofline);
  f.always("trace", phase.trace);
  f.if_set("operators", phase.operators);
}

void describe(auto& f, RunTrace& trace) {
  f.required("dropped_records", trace.dropped_records);
  f.required("incomplete_records", trace.incomplete_records);
  f.required("unattributed_records", trace.unattributed_records);
  f.required("outside_libtorch_bytes", trace.outside_libtorch_bytes);
}

void describe(auto& f, Sensors& sensors) {
  f.always("process_bytes", sensors.process_bytes);
  f.always("gpu_utilization", sensors.gpu_utilization);
  f.always("memory_utilization", sensors.memory_utilization);
  f.always("power_watts", sensors.power_watts);
  f.always("joules_per_token", sensors.joules_per_token);
}

void describe(auto& f, Quality& quality) {
  f.required("reference", quality.reference);
  f.required("kl_divergence", quality.kl_divergence);
  f.required("top1_agreement", quality.top1_agreement);
  f.required("tokens", quality.tokens);
  f.always("token_source", quality.token_source);
}

void describe(auto& f, OutOfMemory& failure) {
  f.always("phase", failure.phase);
  f.required("request_bytes", failure.request_bytes);
  f.always("cause", failure.cause);
  f.always("rerun_uncapped", failure.rerun_uncapped);
  f.if_set("live", failure.live);
  f.if_set("live_roles", failure.live_roles);
  f.if_set("largest_tensors", failure.largest_tensors);
  f.if_set("cached_free_bytes", failure.cached_free_bytes);
  f.if_set("largest_free_block_bytes", failure.largest_free_block_bytes);
  f.if_set("device_free_bytes", failure.device_free_bytes);
}

void describe(auto& f, TimelinePoint& point) {
  f.required("time_ms", point.time_ms);
  f.required("peak", point.peak);
  f.if_set("phase", point.phase);
  f.if_set("idle", point.idle);
  f.if_set("idle_step", point.idle_step);
  f.if_set("reserved_bytes", point.reserved_bytes);
  f.if_set("largest_free_block_bytes", point.largest_free_block_bytes);
}

void describe(auto& f, ReadBack& read) {
  f.required("place", read.place);
  f.required("count", read.count);
}

void describe(auto& f, Finding& finding) {
  f.required("code", finding.code);
  f.always("severity", finding.severity);
  f.required("text", finding.text);
  f.if_set("figures", finding.figures);
}

void describe(auto& f, Engine& engine) {
  f.required("name", engine.name);
  f.required("version", engine.version);
  f.if_set("fills_card", engine.fills_card);
}

void describe(auto& f, Zero& zero) {
  f.always("stage", zero.stage);
  f.always("offloads_optimizer", zero.offloads_optimizer);
  f.always("offloads_parameters", zero.offloads_parameters);
  f.always("bucket_elements", zero.bucket_elements);
  f.always("sub_group_elements", zero.sub_group_elements);
}

void describe(auto& f, Rollouts& rollouts) {
  f.always("sequences", rollouts.sequences);
  f.always("per_prompt", rollouts.per_prompt);
  f.always("completion_tokens", rollouts.completion_tokens);
  f.always("reference_bytes", rollouts.reference_bytes);
}

void describe(auto& f, Training& training) {
  f.always("optimizer", training.optimizer);
  f.always("steps", training.steps);
  f.always("micro_batch", training.micro_batch);
  f.always("tokens", training.tokens);
  f.always("ranks", training.ranks);
  f.always("sharded", training.sharded);
  f.always("checkpointing", training.checkpointing);
  f.always("autocast", training.autocast);
  f.always("trainable_parameters", training.trainable_parameters);
  f.always("trainable_embedding_parameters", training.trainable_embedding_parameters);
  f.always("layers", training.layers);
  f.always("hidden_bytes", training.hidden_bytes);
  f.always("linear_parameters", training.linear_parameters);
  f.always("linear_bytes", training.linear_bytes);
  f.always("linear_features", training.linear_features);
  f.always("head_parameters", training.head_parameters);
  f.if_set("trainer", training.trainer);
  f.if_set("transformers", training.transformers);
  f.always("fused_optimizer", training.fused_optimizer);
  f.always("fused_loss", training.fused_loss);
  f.if_set("zero", training.zero);
  f.if_set("rollouts", training.rollouts);
  f.if_set("planned_steps", training.planned_steps);
  f.always("host_parameters", training.host_parameters);
}

void describe(auto& f, PipelineModel& model) {
  f.always("name", model.name);
  f.always("weights_bytes", model.weights_bytes);
  f.always("layer_bytes", model.layer_bytes);
}

void describe(auto& f, Pipeline& pipeline) {
  f.always("offload", pipeline.offload);
  f.always("models", pipeline.models);
  f.always("decoded_images", pipeline.decoded_images);
  f.always("tile_share", pipeline.tile_share);
}

void describe(auto& f, Withheld& withheld) {
  f.always("files_written", withheld.files_written);
  f.always("paths_removed", withheld.paths_removed);
  f.always("paths", withheld.paths);
  f.if_set("folder", withheld.folder);
  f.always("destinations", withheld.destinations);
}

void describe(auto& f, Frame& frame) {
  f.required("file", frame.file);
  f.always("line", frame.line);
  f.always("function", frame.function);
  f.always("own", frame.own);
  f.if_set("text", frame.text);
}

void describe(auto& f, CallStack& stack) {
  f.required("bytes", stack.bytes);
  f.always("tensors", stack.tensors);
  f.if_set("role", stack.role);
  f.if_set("module", stack.module);
  f.if_set("shapes", stack.shapes);
  f.required("frames", stack.frames);
}

template <class Fields>
void describe(Fields& f, Stacks& stacks) {
  f.always("has_backward", stacks.has_backward);
  f.required("frames", stacks.frames);
  f.always("at_peak", stacks.at_peak);
  f.if_set("at_failure", stacks.at_failure);
  f.if_set("leaking", stacks.leaking);
  if constexpr (Fields::reading) check_frames(stacks);
}

void describe(auto& f, Leak& leak) {
  f.required("bytes", leak.bytes);
  f.required("bytes_per_step", leak.bytes_per_step);
  f.required("steps", leak.steps);
  f.always("has_phases", leak.has_phases);
}

template <class Fields>
void describe(Fields& f, Run& run) {
  f.required("id", run.id);
  f.always("label", run.label);
  f.required("device", run.device);
  f.always("workload", run.workload);
  f.if_set("engine", run.engine);
  f.if_set("training", run.training);
  f.if_set("pipeline", run.pipeline);
  f.required("status", run.status);
  if constexpr (!Fields::reading) f.always("verdict", verdict_of(run));
  f.always("error", run.error);
  f.if_set("unanswered_reads", run.unanswered_reads);
  f.always("memory", run.memory);
  // Only `exec` looks for these, and so has a reason where they are unknown.
  if constexpr (std::is_same_v<Fields, FieldWriter>) {
    for (const char* figure : {"host_peak_bytes", "host_pinned_bytes"}) {
      if (run.unavailable.contains(figure)) f.object["memory"].emplace(figure, nullptr);
    }
  }
  f.always("phases", run.phases);
  f.if_set("step", run.step);
  f.if_set("rent", run.rent);
  f.if_set("out_of_memory", run.out_of_memory);
  f.if_set("ceilings", run.ceilings);
  f.if_set("time_basis", run.time_basis);
  f.always("trace", run.trace);
  f.always("sensors", run.sensors);
  f.always("quality", run.quality);
  f.if_set("withheld", run.withheld);
  f.if_set("notes", run.notes);
  if constexpr (!Fields::reading) f.always("warnings", warning_texts(run));
  f.if_set("findings", run.findings);
  f.always("unavailable", run.unavailable);
  f.if_set("placement", run.placement);
  f.if_set("leak", run.leak);
  f.if_set("stacks", run.stacks);
  f.if_set("survivors", run.survivors);
  f.if_set("timeline", run.timeline);
}

// Compiled once, in run_fields.cpp.
extern template OrderedJson to_json_value(const Run&);
extern template void read_json_value(const Json&, const std::string&, Run&);

}  // namespace memprof

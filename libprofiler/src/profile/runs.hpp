// Facts that follow from a Run's own fields.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/units.hpp"
#include "memprof/profile.hpp"

namespace memprof {

inline constexpr const char* prefill_phase = "prefill";
inline constexpr const char* decode_phase = "decode";
/// The same at the start of an empty context, for llama.cpp.
inline constexpr const char* early_prefill_phase = "early_prefill";
inline constexpr const char* early_decode_phase = "early_decode";
/// The module whose cache is recurrent state.
inline constexpr const char* recurrent_module = "layers.*.linear_attention";

/// The file of a frame that stands for a call of a module, whose name is its function.
inline constexpr const char* module_file = "nn.Module";

constexpr bool is_quantized(Dtype dtype) {
  return dtype == Dtype::int8 || dtype == Dtype::int4 || dtype == Dtype::fp8 ||
         dtype == Dtype::stored;
}
/// For Dtype::stored it is nominal: the model's StoredFormat has the real one.
constexpr Dtype activation_dtype(Dtype dtype) { return is_quantized(dtype) ? Dtype::fp16 : dtype; }

/// Tokens of each sequence in one prefill step: at least one, and at most the prompt.
std::int64_t prefill_step_tokens(const Workload& workload);

/// Null when the run has no such phase.
const PhaseResult* find_phase(const Run& run, std::string_view name);
PhaseResult* find_phase(Run& run, std::string_view name);

std::int64_t sum_of(const std::map<std::string, std::int64_t>& parts);
inline std::int64_t spare_bytes(const CardBuffers& card) {
  return card.capacity_bytes - sum_of(card.buffers);
}
/// Whether layers or experts run on the CPU.
inline bool uses_host(const Placement& placement) {
  return placement.gpu_layers < placement.layers || placement.host_expert_bytes > 0;
}
double median(std::vector<double> samples);

inline constexpr std::int64_t gpus_in_a_machine = 8;
constexpr std::int64_t machines_for(std::int64_t gpus) {
  return (gpus + gpus_in_a_machine - 1) / gpus_in_a_machine;
}
/// As "TP 4, DP 2, EP".
std::string layout_name(const RunnerOptions& options);

/// As --runtime and a profile spell it.
std::string_view runtime_key(const RunnerOptions& options);
void set_runtime_key(RunnerOptions& options, std::string_view key);

/// The names of memprof's own engines. Any other is the user's installed one.
inline constexpr const char* builtin_engine = "builtin";
inline constexpr const char* rules_engine = "rules";
inline constexpr const char* library_engine = "libllama";
inline bool is_by_rule(const Run& run) { return run.engine && run.engine->name == rules_engine; }
inline bool has_installed_engine(const Run& run) {
  return run.engine && run.engine->name != builtin_engine && run.engine->name != library_engine &&
         !is_by_rule(run);
}
inline bool fills_card(const Run& run) { return run.engine && run.engine->fills_card == true; }

/// Whether its bytes come from CUDA's own calls, and not from PyTorch's allocator.
inline bool is_plain_cuda(const Profile& profile) {
  return (profile.producer == Producer::exec || profile.producer == Producer::library) &&
         !profile.environment.libtorch;
}

/// What is left for the system of a machine's RAM.
inline constexpr std::int64_t system_ram_bytes = 2 * gib;

/// What the host's peak and the system leave of so much RAM. Unset unless both are known.
inline std::optional<std::int64_t> spare_ram(const Run& run, std::optional<std::int64_t> ram) {
  const auto& peak = run.memory.host_peak_bytes;
  return ram && peak ? std::optional(*ram - system_ram_bytes - *peak) : std::nullopt;
}
inline std::optional<std::int64_t> spare_ram(const Run& run) {
  return spare_ram(run, run.device.ram_bytes);
}

/// Of a program that ran to its end, and took more of the host's memory than it may.
inline bool lacks_only_ram(const Run& run) {
  return run.status == Status::out_of_memory && !run.workload && !run.out_of_memory &&
         spare_ram(run).value_or(0) < 0;
}

/// A run that was cut short shows less than it needs.
inline bool is_whole(const Run& run) {
  return run.status == Status::ok || lacks_only_ram(run) ||
         (run.out_of_memory && run.out_of_memory->rerun_uncapped);
}

/// Of an engine that gives its KV cache whatever is left of the card.
inline std::optional<std::int64_t> pool_bytes(const Run& run) {
  return run.memory.kv_pool_bytes || !fills_card(run) ? run.memory.kv_pool_bytes
                                                      : run.memory.kv_cache_bytes;
}

/// Whether memory that has grown so much, or grows so fast, is worth an alarm.
bool growth_matters(std::int64_t bytes, std::int64_t bytes_per_step);

/// Throws InputError if a stack names a frame that there is not, or the sizes could not be summed.
void check_frames(const Stacks& stacks);

/// Whether attention ran in PyTorch's math kernel.
bool fell_to_math(const Run& run);

}  // namespace memprof

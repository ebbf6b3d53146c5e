// What one run measured. docs/profile.md defines every field.
//
// A figure that is unknown is unset, and Run::unavailable says why.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "memprof/category.hpp"
#include "memprof/program_facts.hpp"
#include "memprof/stacks.hpp"
#include "memprof/workload.hpp"

namespace memprof {

enum class DeviceKind : std::uint8_t { cuda, virtual_gpu, cpu };

struct Device {
  DeviceKind kind = DeviceKind::cpu;
  std::string name;
  std::optional<std::int64_t> capacity_bytes;
  /// The catalogue's key, on a virtual GPU.
  std::optional<std::string> gpu;
  /// Major * 10 + minor.
  std::optional<std::int64_t> compute_capability;
  std::optional<std::int64_t> multiprocessors;
  /// Which card it is, where the program had several.
  std::optional<std::int64_t> index;
  /// The machine's RAM, where it is a limit.
  std::optional<std::int64_t> ram_bytes;
};

/// The tensors of one category that one module allocated.
struct TensorGroup {
  /// With each index as `*`, such as `layers.*.mlp`. Empty outside every region.
  std::string module;
  Category category = Category::other;
  std::int64_t bytes = 0;
  std::int64_t tensors = 0;
  /// Where it is finer than the category.
  std::optional<std::string> role;
};

/// By the names of the roles, which are an open set. "weights" has the trainable ones too.
using RoleBytes = std::map<std::string, std::int64_t>;

/// An instant that could become the peak, if a role shrank.
struct HighPoint {
  std::string phase;
  RoleBytes roles;
};

/// Of the tensors, workspaces aside. The real peak lies between them, wherever luck puts it.
struct ThreadPeaks {
  /// With the weights, the first thread's tensors, and those of one other thread at a time.
  std::int64_t in_turns_bytes = 0;
  /// If every thread reached its own peak at once.
  std::int64_t at_once_bytes = 0;
};

struct Memory {
  /// Held when the run ends.
  std::optional<std::int64_t> weights_bytes;
  std::optional<std::int64_t> kv_cache_bytes;
  /// Their own high-water mark.
  std::optional<std::int64_t> activations_bytes;
  /// The highest total of live tensors, as requested.
  std::optional<std::int64_t> peak_bytes;
  /// Sums to peak_bytes.
  std::optional<Split> at_peak;
  /// torch.cuda.max_memory_allocated()
  std::optional<std::int64_t> peak_allocated_bytes;
  /// torch.cuda.max_memory_reserved()
  std::optional<std::int64_t> peak_reserved_bytes;
  /// The CUDA context and libraries.
  std::optional<std::int64_t> outside_allocator_bytes;
  /// Reserved + outside: what nvidia-smi shows.
  std::optional<std::int64_t> footprint_bytes;
  /// Capacity - outside - peak allocated.
  std::optional<std::int64_t> headroom_bytes;
  std::optional<std::string> peak_phase;
  /// Largest first.
  std::vector<TensorGroup> groups_at_peak;
  /// The part of kv_cache_bytes that does not grow with the context. Set for linear attention.
  std::optional<std::int64_t> recurrent_state_bytes;
  /// Where tagged tensors show it: the bits of the narrowest floats that hold a tenth or more of
  /// the weights, and of the cache. 0 is integers.
  std::optional<std::int64_t> weight_bits;
  std::optional<std::int64_t> kv_cache_bits;
  std::optional<bool> expandable_segments;
  /// What outside_allocator_bytes consists of, where that is known.
  std::map<std::string, std::int64_t> outside_parts;
  /// What the program's other processes added to the card's peak. It comes off the headroom.
  std::optional<std::int64_t> other_processes_bytes;
  /// Where a runtime sizes a pool. Its tokens are the context, times the users that it holds.
  std::optional<std::int64_t> kv_pool_bytes;
  std::optional<std::int64_t> kv_pool_tokens;
  /// What llama.cpp keeps in the host's memory, by name. The figures above leave it out.
  std::map<std::string, std::int64_t> host_buffers;
  /// Sums to peak_bytes, where there is a split.
  RoleBytes roles_at_peak;
  /// The most that was held when a phase or the run ended, which need not be at the peak.
  std::optional<std::int64_t> trainable_weights_bytes;
  std::optional<std::int64_t> gradients_bytes;
  std::optional<std::int64_t> optimizer_state_bytes;
  /// For a Python program that trains.
  std::vector<HighPoint> high_points;
  /// Those that a server runs at once at this context, by its cache and its limit on sequences.
  std::optional<std::int64_t> pool_users;
  /// That context and one replica's limit, for a server that was watched and so has no workload.
  std::optional<std::int64_t> pool_context;
  std::optional<std::int64_t> pool_sequences;
  /// Where several threads allocated.
  std::optional<ThreadPeaks> threads;
  /// The sum of host_buffers. Under `exec`, the most RAM that all of the program's processes held.
  std::optional<std::int64_t> host_peak_bytes;
  /// Under `exec`, the most of it that was page-locked.
  std::optional<std::int64_t> host_pinned_bytes;
  /// The most that came from cudaMallocManaged. It is no part of the need.
  std::optional<std::int64_t> managed_bytes;
};

struct CardBuffers {
  /// The catalogue's key.
  std::string gpu;
  std::int64_t capacity_bytes = 0;
  /// All that is on it, by name.
  std::map<std::string, std::int64_t> buffers;
};

/// How llama.cpp spreads a model over a machine. The run's figures are sums over the cards, but its
/// headroom is that of the fullest.
struct Placement {
  /// Each block and the output count as a layer. Of all of them, those on a card.
  std::optional<std::int64_t> layers;
  std::optional<std::int64_t> gpu_layers;
  /// The part of the host's model buffer that is routed experts.
  std::optional<std::int64_t> host_expert_bytes;
  std::vector<CardBuffers> cards;
};

enum class TimeSource : std::uint8_t { measured, estimated };

struct Timing {
  TimeSource source = TimeSource::measured;
  double median_ms = 0;
  std::vector<double> samples_ms;
  /// The rest is set for a prediction.
  std::optional<double> low_ms;
  std::optional<double> high_ms;
  /// What the card's data sheet would allow.
  std::optional<double> floor_ms;
  /// How long each is busy. They overlap where the host launches ahead of the GPU.
  std::optional<double> gpu_ms;
  std::optional<double> host_ms;
};

enum class Bound : std::uint8_t { memory, compute, launch };

/// The best that a device can do: measured on it, or from the catalogue.
struct Ceilings {
  TimeSource source = TimeSource::measured;
  double bytes_per_s = 0;
  double flops_per_s = 0;
  /// How fast the host can issue operators that do no work.
  std::optional<double> operators_per_s;
};

/// A phase's least work, from the model's shapes, and the share of each ceiling that it reached.
struct Roofline {
  double bytes = 0;
  double flops = 0;
  double bandwidth_share = 0;
  double compute_share = 0;
  std::optional<double> launch_share;
  /// For decode. Unset when no batch is compute-bound at this context.
  std::optional<std::int64_t> compute_bound_batch;
};

struct KernelTime {
  std::string name;
  /// The module in which it took longest.
  std::string module;
  std::int64_t launches = 0;
  double total_ms = 0;
};

/// What CUPTI saw of a phase.
struct PhaseTrace {
  std::int64_t launches = 0;
  std::int64_t copies = 0;
  std::int64_t copied_bytes = 0;
  /// The time during which a kernel or a copy ran.
  double busy_ms = 0;
  double busy_share = 0;
  /// Longest first.
  std::vector<KernelTime> top_kernels;
};

/// What a phase launches, over all of its repetitions: the input of a predicted time.
struct PhaseOperators {
  std::int64_t launches = 0;
  /// Those for which there is no curve. With any, the phase has no predicted time.
  std::int64_t unpriced_launches = 0;
  /// The host's work in eager PyTorch, where one elementwise operator is 1.
  double host_calls = 0;
  /// Estimated, of those that were priced.
  std::optional<double> gpu_ms;
  std::optional<double> floor_ms;
  /// Estimated, longest first.
  std::vector<KernelTime> top;
  /// Estimated, of collectives and of copies to and from the host: all, and what no kernel hides.
  std::optional<double> transfer_ms;
  std::optional<double> wait_ms;
};

/// A phase of a training step, or "other" for what runs between the phases.
struct StepPart {
  std::string name;
  /// These two are over all of the timed steps.
  std::int64_t calls = 0;
  PhaseOperators operators;
  /// In one step.
  std::optional<Timing> time;
};

/// Of all of a program's cards.
struct Rent {
  double cost_per_hour = 0;
  /// Empty where the list does not say.
  std::string currency;
  std::string source;
};

/// From one update of the weights to the next: the mean of those that were timed, on one rank.
struct TrainingStep {
  std::int64_t timed_steps = 0;
  /// 0 where the model takes none.
  std::int64_t tokens = 0;
  std::vector<StepPart> parts;
  std::optional<Timing> time;
};

struct PhaseResult {
  std::string name;
  /// Over the whole batch, and over every repetition.
  std::int64_t tokens = 0;
  std::optional<std::int64_t> peak_bytes;
  std::optional<Bound> bound;
  /// Of one repetition.
  std::optional<Timing> time;
  std::int64_t repetitions = 1;
  /// Tensors allocated.
  std::int64_t allocations = 0;
  /// flash, efficient, math or eager.
  std::vector<std::string> attention_kernels;
  std::optional<Roofline> roofline;
  std::optional<PhaseTrace> trace;
  std::optional<PhaseOperators> operators;
  /// Predicted for weight-only kernels, where `time` is that of the runtime's slower usual setting.
  std::optional<Timing> weight_only_time;
};

/// What CUPTI saw of the whole traced pass.
struct RunTrace {
  std::int64_t dropped_records = 0;
  /// Records with no time, or none that ties them to a phase.
  std::int64_t incomplete_records = 0;
  std::int64_t unattributed_records = 0;
  /// The most device memory that was taken during the pass other than by LibTorch's allocator.
  std::int64_t outside_libtorch_bytes = 0;
};

/// What NVML reported while the run was timed.
struct Sensors {
  std::optional<std::int64_t> process_bytes;
  /// Shares of time, from 0 to 1. They say nothing about what limits the speed.
  std::optional<double> gpu_utilization;
  std::optional<double> memory_utilization;
  std::optional<double> power_watts;
  /// The whole card's, over prefill and decode, for each new token.
  std::optional<double> joules_per_token;
};

/// A quantised model's next-token distribution against the unquantised model's.
struct Quality {
  Dtype reference = Dtype::fp16;
  /// The mean, in nats.
  double kl_divergence = 0;
  double top1_agreement = 0;
  std::int64_t tokens = 0;
  /// "generated" or "file".
  std::string token_source;
};

enum class Shortage : std::uint8_t { demand, fragmentation };

struct OutOfMemory {
  std::string phase;
  /// The tensor that could not be allocated.
  std::int64_t request_bytes = 0;
  std::optional<Shortage> cause;
  /// Whether Run::memory comes from a rerun on an uncapped virtual card.
  bool rerun_uncapped = false;
  /// At the instant of the failure.
  std::optional<Split> live;
  /// Single tensors, largest first.
  std::vector<TensorGroup> largest_tensors;
  /// Free inside the allocator's segments, in all and in the largest piece; and free outside them.
  std::optional<std::int64_t> cached_free_bytes;
  std::optional<std::int64_t> largest_free_block_bytes;
  std::optional<std::int64_t> device_free_bytes;
  RoleBytes live_roles;
};

/// A stretch of allocator events. Neighbours are merged as a run grows, and keep their extremes.
struct TimelinePoint {
  /// When the stretch began, since the Profiler started.
  double time_ms = 0;
  /// At its highest total.
  Split peak;
  std::string phase;
  /// The lowest total that was left when an outermost Phase ended.
  std::optional<Split> idle;
  /// The highest.
  std::optional<std::int64_t> reserved_bytes;
  /// In the allocator's cache, when idle: the lowest of the samples.
  std::optional<std::int64_t> largest_free_block_bytes;
  /// How many outermost phases had ended at `idle`.
  std::optional<std::int64_t> idle_step;
};

/// A place where a program read values from a virtual GPU, which has none to give.
struct ReadBack {
  /// A file and a line, or a function.
  std::string place;
  std::int64_t count = 0;
};

enum class Severity : std::uint8_t {
  warning,  ///< A figure may be off, or may mislead.
  doubt,    ///< The whole result may be wrong.
};

/// A warning, as data.
struct Finding {
  std::string code;
  Severity severity = Severity::warning;
  std::string text;
  /// The numbers that the text gives, by name.
  std::map<std::string, std::int64_t> figures;
};

/// What ran the model: "builtin", or the library that a program under `exec` had loaded.
struct Engine {
  std::string name;
  std::string version;
  /// Set for one that sizes its cache to the card, so that a saving frees nothing.
  std::optional<bool> fills_card;
};

/// What `exec` kept from the user's files and from the network, since the run computed zeros.
struct Withheld {
  std::int64_t files_written = 0;
  /// The user's files and folders that it deleted or moved away.
  std::int64_t paths_removed = 0;
  /// A few of both. Those in the working folder are relative to it.
  std::vector<std::string> paths;
  /// Where the files that it wrote can be read.
  std::optional<std::string> folder;
  /// The addresses and the hub's repositories that it tried to send to.
  std::vector<std::string> destinations;
};

enum class Status : std::uint8_t { ok, out_of_memory, failed };

struct Run {
  std::string id;
  std::string label;
  Device device;
  std::optional<Workload> workload;
  Status status = Status::ok;
  std::optional<std::string> error;
  Memory memory;
  std::vector<PhaseResult> phases;
  std::optional<OutOfMemory> out_of_memory;
  std::optional<Ceilings> ceilings;
  std::optional<RunTrace> trace;
  std::optional<Sensors> sensors;
  std::optional<Quality> quality;
  /// At most 128 points.
  std::vector<TimelinePoint> timeline;
  /// Tensors from the middle of the run that were never freed: where a leak would be.
  std::vector<TensorGroup> survivors;
  /// If there is any, the program may have taken another path than it would on a real card.
  std::vector<ReadBack> unanswered_reads;
  /// Field name to reason.
  std::map<std::string, std::string> unavailable;
  /// Anything that may make a figure wrong or misleading.
  std::vector<Finding> findings;
  std::optional<Engine> engine;
  /// What a reader should know about this run alone.
  std::vector<std::string> notes;
  /// What predicted times rest on, in words: "curves", "host", "products", "setting" and "link".
  std::map<std::string, std::string> time_basis;
  std::optional<Training> training;
  std::optional<Pipeline> pipeline;
  std::optional<Withheld> withheld;
  std::optional<Stacks> stacks;
  /// As the stacks show it.
  std::optional<Leak> leak;
  std::optional<Placement> placement;
  /// On a virtual card.
  std::optional<TrainingStep> step;
  std::optional<Rent> rent;
};

}  // namespace memprof

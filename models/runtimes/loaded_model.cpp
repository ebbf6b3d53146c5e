// What every runtime's reading of a request has in common.
#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <set>

#include "base/text.hpp"
#include "base/units.hpp"
#include "models/formats/config.hpp"
#include "models/runtimes/options.hpp"
#include "models/runtimes/runtime.hpp"
#include "profile/finalise.hpp"
#include "profile/runs.hpp"

namespace memprof {
namespace {

constexpr std::int64_t most_repeats = 10000;
constexpr double most_ram_gb_per_s = 10000;
constexpr std::int64_t longest_usual_context = 32 * kib;
constexpr std::size_t usual_context_count = 6;

void refuse_what_is_not_taken(const Request& request) {
  const RuntimeModule& runtime = runtime_of(request.options);
  if (runtime.load == nullptr)
    throw InputError("there is no runtime " + in_quotes(runtime_key(request.options)));
  if (const auto flag = first_not_taken(request, always_taken + runtime.takes))
    throw InputError(refusal_of(*flag, runtime));
  for (const auto& [key, value] : request.options.settings) {
    if (runtime.flags == nullptr || !runtime.flags().has_setting(key))
      throw InputError(
          fmt::format("memprof has no setting {} for {}", in_quotes(key), runtime.name));
  }
}

}  // namespace

std::vector<DeviceChoice> named_devices(const Request& request) {
  const bool is_gguf = runtime_of(request.options).format == ModelFormat::gguf;
  return choose_devices(request.gpus, request.gpu_memory_bytes, request.device,
                        is_gguf ? CardRange::any_machine : CardRange::virtual_gpu);
}

void check_request(const Request& request) {
  if (request.model.empty()) throw InputError("--model is empty (memprof list models)");
  named_devices(request);
  refuse_what_is_not_taken(request);
  if (request.calibration && (request.gpus.empty() || !request.input_shapes.empty()))
    throw InputError("--calibrate is for a language model's predicted times, so it needs --gpu");
  if (request.engine == EngineChoice::builtin) settled(request.options);
  check_range("--new-tokens", request.new_tokens, 1, largest_context);
  if (request.ram_bytes) check_range("--ram, in GiB,", *request.ram_bytes / gib, 1, mib);
  if (const auto rate = request.ram_gb_per_s; rate && (*rate < 1 || *rate > most_ram_gb_per_s))
    throw InputError(fmt::format("--ram-bandwidth must be from 1 to {} GB/s", most_ram_gb_per_s));
  check_range("--repeats", request.repeats, 0, most_repeats);
  if (request.batches.empty()) throw InputError("--batch is empty");
  for (const std::int64_t batch : request.batches) check_range("--batch", batch, 1, most_batch);
  for (const std::int64_t context : request.contexts)
    check_range("--context", context, 2, largest_context);
  if (const auto chunk = request.options.prefill_chunk)
    check_range("--prefill-chunk", *chunk, 1, std::int64_t{1} << 32);
  const bool quantized = std::ranges::any_of(request.dtypes, is_quantized);
  if (!request.quality_tokens.empty() && (request.weights != Weights::real || !quantized)) {
    throw InputError(
        "--tokens measures quality, which needs --weights real and --dtype int8, int4 or fp8");
  }
}

std::unique_ptr<LoadedModel> load_model(const Request& request) {
  check_request(request);
  return runtime_of(request.options).load(request);
}

LoadedModel::LoadedModel(Request asked) : request(std::move(asked)) {
  use(named_devices(request));
  if (devices.empty() && runtime_of(request.options).format == ModelFormat::gguf) {
    if (const std::string machine = own_machine(); !machine.empty()) {
      is_own_machine = true;
      use(choose_devices({machine}, std::nullopt, "", CardRange::any_machine));
      notes.push_back(fmt::format(
          "No --gpu was named, so this is for this machine ({}), with nothing else running.",
          machine));
    }
  }
  if (devices.empty() && runtime_of(request.options).follows_rules) {
    use({fallback_gpu()});
    notes.emplace_back("No --gpu was named, so this is a virtual T4.");
  }
}

void LoadedModel::use(std::vector<DeviceChoice> chosen) {
  devices = std::move(chosen);
  predictor.cards.clear();
  for (const DeviceChoice& device : devices) {
    if (const auto* gpu = std::get_if<Gpu>(&device)) predictor.cards.push_back(*gpu);
  }
}

void LoadedModel::add_workloads(Workload workload,
                                const std::vector<std::int64_t>& usual_contexts) {
  const std::vector<std::int64_t>& listed =
      request.contexts.empty() ? usual_contexts : request.contexts;
  const std::set contexts(listed.begin(), listed.end());
  const std::int64_t limit = info.max_context.value_or(largest_context);
  if (*contexts.rbegin() > limit) {
    throw InputError(fmt::format("--context {} is past the limit of {}, which is {} tokens",
                                 *contexts.rbegin(), printable(info.name), limit));
  }
  if (*contexts.begin() <= workload.new_tokens) {
    throw InputError(fmt::format(
        "a context of {} leaves no prompt beside {} new tokens; the context counts both, so raise "
        "--context (the model's limit is {}) or lower --new-tokens",
        *contexts.begin(), workload.new_tokens, limit));
  }
  const std::vector<std::int64_t> batches = without_repeats(request.batches);
  check_range("the number of runs in the sweep",
              (std::ssize(workloads) + std::ssize(batches) * std::ssize(contexts)) *
                  std::max<std::int64_t>(1, std::ssize(devices)),
              1, most_runs);
  for (const std::int64_t batch : batches) {
    workload.batch = batch;
    for (const std::int64_t context : contexts) workloads.emplace_back(workload).context = context;
  }
}

Change LoadedModel::resized(Axis axis, std::int64_t value) const {
  constexpr std::array actions = {"batch {}, with nothing else changed",
                                  "context {}, with nothing else changed", "{} of these GPUs"};
  constexpr std::array flags = {"--batch", "--context", "--tp"};
  const auto row = static_cast<std::size_t>(axis);
  return {.action = fmt::format(fmt::runtime(actions.at(row)), value),
          .flags = {flags.at(row), std::to_string(value)},
          .apply = [=](Workload& workload) { set_axis(workload, axis, value); }};
}

std::vector<std::int64_t> default_contexts(std::int64_t max_context, std::int64_t new_tokens) {
  const std::int64_t longest =
      std::min(max_context, std::max(longest_usual_context, std::min(max_context, 2 * new_tokens)));
  std::vector<std::int64_t> contexts = {longest};
  auto context = static_cast<std::int64_t>(std::bit_floor<std::uint64_t>(longest - 1));
  for (; contexts.size() < usual_context_count && context > new_tokens; context /= 2) {
    contexts.insert(contexts.begin(), context);
  }
  return contexts;
}

/// FNV-1a, without white space, which an editor may change.
std::string digest_of(std::string_view text) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const unsigned char byte : text) {
    if (std::isspace(byte) == 0) hash = (hash ^ byte) * 0x100000001b3;
  }
  return fmt::format("{:016x}", hash);
}

std::string command_for(const Request& request, const Deployment& deployment) {
  const FlagTable& flags = runtime_of(request.options).flags();
  if (request.arguments.empty()) return flags.write(deployment);
  return flags.rewrite(request.arguments, flags.read({request.arguments}).deployment, deployment);
}

Run run_by_rule(const Gpu& gpu, const Workload& workload) {
  Run run{.device = {.kind = DeviceKind::virtual_gpu,
                     .name = gpu.name,
                     .capacity_bytes = gpu.capacity_bytes,
                     .gpu = gpu.key,
                     .compute_capability = gpu.compute_capability,
                     .multiprocessors = gpu.multiprocessors},
          .workload = workload,
          .engine = Engine{.name = rules_engine, .version = MEMPROF_VERSION}};
  forget_memory(run, "the rules do not give it");
  explain(run, {"time", "bound", "trace", "sensors", "quality"}, "nothing was run");
  return run;
}

}  // namespace memprof

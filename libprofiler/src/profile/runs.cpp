#include "profile/runs.hpp"

#include <algorithm>

#include <limits>

#include "base/text.hpp"
#include "base/units.hpp"
#include "memprof/error.hpp"

namespace memprof {
namespace {

/// In the order of the enumerators.
constexpr std::array<std::string_view, 4> runtime_keys = {"transformers", "server", "vllm",
                                                          "llama.cpp"};

}  // namespace

std::string layout_name(const RunnerOptions& options) {
  std::vector<std::string> parts;
  for (const auto& [name, degree] :
       {std::pair("TP ", options.tp), {"PP ", options.pp}, {"DP ", options.dp}}) {
    if (degree > 1) parts.push_back(name + std::to_string(degree));
  }
  if (options.ep) parts.emplace_back("EP");
  return joined(parts);
}

std::string_view runtime_key(const RunnerOptions& options) {
  if (options.runtime == Runtime::other) return options.other_runtime;
  return runtime_keys.at(static_cast<std::size_t>(options.runtime));
}

void set_runtime_key(RunnerOptions& options, std::string_view key) {
  options.runtime =
      static_cast<Runtime>(std::ranges::find(runtime_keys, key) - runtime_keys.begin());
  options.other_runtime = options.runtime == Runtime::other ? key : "";
}

bool growth_matters(std::int64_t bytes, std::int64_t bytes_per_step) {
  constexpr std::int64_t least_bytes = 16 * mib;
  constexpr std::int64_t least_bytes_per_step = 512 * kib;
  return bytes >= least_bytes || bytes_per_step >= least_bytes_per_step;
}

void check_frames(const Stacks& stacks) {
  const auto is_known = [&](std::int64_t frame) {
    return frame >= 0 && frame < std::ssize(stacks.frames);
  };
  for (const auto* list : {&stacks.at_peak, &stacks.at_failure, &stacks.leaking}) {
    std::int64_t room = std::numeric_limits<std::int64_t>::max() / 4;
    for (const CallStack& stack : *list) {
      room -= std::max<std::int64_t>({0, stack.bytes, stack.tensors});
      if (stack.bytes < 0 || stack.tensors < 0 || room < 0)
        throw InputError("the sizes of its stacks are impossible");
      if (!std::ranges::all_of(stack.frames, is_known))
        throw InputError("a stack names a frame that stacks.frames does not have");
    }
  }
}

bool fell_to_math(const Run& run) {
  return std::ranges::any_of(run.phases, [](const PhaseResult& phase) {
    return std::ranges::count(phase.attention_kernels, "math") > 0;
  });
}

std::int64_t prefill_step_tokens(const Workload& workload) {
  const auto chunk = workload.options.resolved().prefill_chunk;
  if (!chunk) return workload.prompt_tokens();
  return std::clamp<std::int64_t>(*chunk / workload.batch, 1, workload.prompt_tokens());
}

const PhaseResult* find_phase(const Run& run, std::string_view name) {
  const auto found = std::ranges::find(run.phases, name, &PhaseResult::name);
  return found == run.phases.end() ? nullptr : &*found;
}

PhaseResult* find_phase(Run& run, std::string_view name) {
  return const_cast<PhaseResult*>(find_phase(static_cast<const Run&>(run), name));
}

std::int64_t sum_of(const std::map<std::string, std::int64_t>& parts) {
  std::int64_t sum = 0;
  for (const auto& [name, bytes] : parts) sum += bytes;
  return sum;
}

double median(std::vector<double> samples) {
  if (samples.empty()) return 0;
  std::ranges::sort(samples);
  return (samples[(samples.size() - 1) / 2] + samples[samples.size() / 2]) / 2;
}

}  // namespace memprof

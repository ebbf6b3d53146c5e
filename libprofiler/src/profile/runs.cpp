#include "profile/runs.hpp"

#include <algorithm>

namespace memprof {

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

double median(std::vector<double> samples) {
  if (samples.empty()) return 0;
  std::ranges::sort(samples);
  return (samples[(samples.size() - 1) / 2] + samples[samples.size() / 2]) / 2;
}

}  // namespace memprof

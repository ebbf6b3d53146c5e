#include "models/engine/generation.hpp"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>

#include "memprof/scope.hpp"
#include "profile/runs.hpp"

namespace memprof::runner {

Generation::Generation(const decoder::Decoder& model, const Workload& workload,
                       std::int64_t vocabulary, c10::Device device)
    : model_(model),
      sequences_(model.start(workload)),
      tokens_(at::empty({workload.batch, workload.prompt_tokens()},
                        at::TensorOptions(device).dtype(at::kLong))
                  .random_(0, vocabulary)) {}

void Generation::choose_next(const at::Tensor& logits) {
  const Region region("sampling");
  const at::Tensor scores =
      logits.select(1, -1).to(at::kFloat, /*non_blocking=*/false, /*copy=*/true);
  tokens_ = at::cat({tokens_, scores.argmax(-1, true)}, 1);
}

void Generation::prefill(decoder::KernelLog* kernels) {
  sequences_.kernels = kernels;
  choose_next(model_.prefill(tokens_, sequences_));
}

void Generation::decode(decoder::KernelLog* kernels) {
  sequences_.kernels = kernels;
  for (std::int64_t step = 0; step < sequences_.workload.new_tokens; ++step) {
    choose_next(model_.forward(tokens_.narrow(1, -1, 1), sequences_, decoder::Output::last));
  }
}

void Generation::run_in_phases(decoder::KernelLog* prefill_kernels,
                               decoder::KernelLog* decode_kernels) {
  const Workload& workload = sequences_.workload;
  {
    const Phase phase(prefill_phase, workload.batch * workload.prompt_tokens());
    prefill(prefill_kernels);
  }
  const Phase phase(decode_phase, workload.batch * workload.new_tokens);
  decode(decode_kernels);
}

}  // namespace memprof::runner

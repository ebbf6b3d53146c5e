// Runs the decoder for tests/e2e/test_logits.py.
//
//   dump_logits FOLDER TOKENS OUTPUT DEVICE < one workload a line, as in a profile
//
// TOKENS is int64 [batch, context]. For workload N it writes OUTPUT.N: FP32 [batch, positions,
// vocabulary], the last prefill step's logits and then each decode step's.
#include <ATen/Context.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <c10/core/InferenceMode.h>

#include <iostream>

#include "base/files.hpp"
#include "models/decoder/decoder.hpp"
#include "models/formats/source.hpp"
#include "models/workers/protocol.hpp"

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  using namespace memprof;
  if (argc != 5) return 2;
  const c10::InferenceMode inference;
  at::globalContext().setSDPUseCuDNN(false);  // As in the runner.
  const ModelSource source = load_model_source(argv[1], Weights::real);
  const Checkpoint checkpoint(source.folder.value());
  const c10::Device device(argv[4]);
  int number = 0;
  for (std::string line; std::getline(std::cin, line); ++number) {
    const Workload workload = decode<Task>(R"({"config": "", "workload": )" + line + "}").workload;
    at::Tensor tokens = at::empty({workload.batch, workload.context}, at::kLong);
    read_bytes(argv[2], 0, 8 * tokens.numel(), tokens.data_ptr());
    tokens = tokens.to(device);

    const decoder::Decoder model(
        source.spec, {.device = device, .dtype = workload.dtype, .checkpoint = &checkpoint});
    decoder::Sequences sequences = model.start(workload);
    // Only a GPU takes this path by itself, so let one of the options stand for it.
    if (device.is_cpu())
      sequences.copies_experts = workload.options.attention == Attention::repeat_kv;
    std::vector logits = {model.prefill(tokens.narrow(1, 0, workload.prompt_tokens()), sequences)};
    while (sequences.length < workload.context) {
      logits.push_back(
          model.forward(tokens.narrow(1, sequences.length, 1), sequences, decoder::Output::last));
    }
    const at::Tensor all = at::cat(logits, 1).to(at::kCPU, at::kFloat).contiguous();
    write_file(argv[3] + ("." + std::to_string(number)),
               {static_cast<const char*>(all.const_data_ptr()), all.nbytes()});
  }
  return 0;
}

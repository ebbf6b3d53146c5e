#include "models/engine/script_run.hpp"

#include <ATen/Context.h>
#include <ATen/ops/empty.h>
#include <fmt/format.h>
#include <torch/csrc/jit/python/update_graph_executor_opt.h>
#include <torch/csrc/jit/serialization/import.h>

#include "base/text.hpp"
#include "memprof/profiler.hpp"
#include "models/engine/device.hpp"
#include "models/engine/stopwatch.hpp"
#include "models/workers/input_shape.hpp"
#include "profile/finalise.hpp"
#include "profile/findings.hpp"
#include "profile/runs.hpp"
#include "virtual_gpu/control.hpp"

namespace memprof::runner {
namespace {

constexpr const char* forward_phase = "forward";

/// Whole numbers are 1, which is both a valid token and an open mask.
std::vector<c10::IValue> make_inputs(const Script& script, c10::Device device) {
  constexpr std::array types = {at::kFloat, at::kHalf, at::kBFloat16, at::kLong,
                                at::kInt,   at::kByte, at::kBool};
  std::vector<c10::IValue> inputs;
  for (const std::string& text : script.input_shapes) {
    const InputShape shape = parse_input_shape(text);
    const at::Tensor tensor = at::empty(
        shape.sizes, at::device(device).dtype(types[static_cast<std::size_t>(shape.type)]));
    inputs.emplace_back(tensor.is_floating_point() ? tensor.uniform_(-1, 1) : tensor.fill_(1));
  }
  return inputs;
}

/// The interpreter puts its own traceback first, and the cause last.
std::string cause_of(const std::exception& error) {
  const std::string_view text = error.what();
  if (!text.starts_with("The following operation failed")) return printable(first_line(error));
  return printable(split_at(trimmed(text), '\n').back());
}

std::int64_t count_parameters(const torch::jit::Module& module) {
  std::set<const void*> seen;
  std::int64_t count = 0;
  for (const at::Tensor& tensor : module.parameters()) {
    if (seen.insert(tensor.const_data_ptr()).second) count += tensor.numel();
  }
  return count;
}

/// Every attribute, in lists too; and the constants, where a frozen model keeps its weights.
std::vector<at::Tensor> tensors_of(const torch::jit::Module& module) {
  std::vector<at::Tensor> tensors;
  c10::IValue::HashAliasedIValues values;
  c10::IValue(module._ivalue()).getSubValues(values);
  for (const c10::IValue& value : values) {
    if (value.isTensor()) tensors.push_back(value.toTensor());
  }
  for (const torch::jit::Node* node : module.get_method("forward").graph()->nodes()) {
    if (node->kind() != c10::prim::Constant) continue;
    const auto value = torch::jit::toIValue(node->output());
    if (value && value->isTensor()) tensors.push_back(value->toTensor());
  }
  return tensors;
}

bool would_use_cudnn(const torch::jit::Module& module) {
  for (const torch::jit::Module& part : module.modules()) {
    for (const torch::jit::Method& method : part.get_methods()) {
      const std::string code = method.graph()->toString(/*print_source_locations=*/false);
      for (const char* name :
           {"aten::conv", "aten::_conv", "aten::lstm", "aten::gru", "aten::rnn"}) {
        if (code.find(name) != std::string::npos) return true;
      }
    }
  }
  return false;
}

}  // namespace

Reply run_script(const Task& task, c10::Device device, bool timed,
                 const std::function<void(const std::string&)>& on_step) {
  const auto& script = std::get<Script>(task.model);
  // Operator by operator: the optimiser would make later passes differ from the first.
  const torch::jit::GraphOptimizerEnabledGuard unoptimized(false);
  const bool is_virtual = device.is_cuda() && virtual_gpu::control() != nullptr;
  at::globalContext().setUserEnabledCuDNN(!is_virtual);

  Profiler profiler({.device = device, .post_mortem_path = {}, .stacks = false});
  std::optional<torch::jit::Module> module;
  std::vector<c10::IValue> inputs;
  try {
    on_step("loading");
    {
      // On the CPU the loader also keeps the model's source text in the allocator.
      const Scope scope(device.is_cpu() ? Category::other : Category::weights);
      module.emplace(torch::jit::load(script.file, device)).eval();
    }
    profiler.tag(tensors_of(*module), Category::weights);
    inputs = make_inputs(script, device);
    on_step("measuring memory");
    const Phase phase(forward_phase);
    module->forward(inputs);
  } catch (const std::exception& error) {
    if (!profiler.finish().runs[0].out_of_memory) {
      throw InputError(
          module ? fmt::format("the model failed on --input-shape {}: {}",
                               joined(script.input_shapes, " "), cause_of(error))
                 : fmt::format("{} is not a TorchScript model, as torch.jit.save writes: {}",
                               in_quotes(script.file), cause_of(error)));
    }
  }

  Run run = profiler.finish().runs[0];
  forget_times(
      run, timed
               ? "--repeats is 0"
               : "a virtual GPU runs no kernels, and the work of a TorchScript model is not known");
  if (run.out_of_memory && run.out_of_memory->phase.empty()) run.out_of_memory->phase = "load";
  if (!module) return {.run = run};
  if (is_virtual && would_use_cudnn(*module)) {
    warn(run, "no_cudnn",
         "cuDNN cannot run on the virtual GPU, so convolutions and recurrent layers used PyTorch's "
         "own kernels. Their scratch memory differs on a real card.");
  }
  if (timed && task.repeats > 0 && run.status == Status::ok) {
    std::vector<double> samples_ms;
    module->forward(inputs);
    for (std::int64_t pass = 1; pass <= task.repeats; ++pass) {
      on_step(fmt::format("timing {}/{}", pass, task.repeats));
      samples_ms.push_back(time_ms(device, [&] { module->forward(inputs); }));
    }
    run.phases.at(0).time = {.median_ms = median(samples_ms), .samples_ms = samples_ms};
  }
  return {.run = run, .counts = Counts{.parameters = count_parameters(*module)}};
}

}  // namespace memprof::runner

#include "models/job/engine_choice.hpp"

#include <fmt/format.h>

#include <cstdlib>

#include "analysis/card_caveats.hpp"
#include "base/installation.hpp"
#include "base/libtorch_check.hpp"
#include "base/text.hpp"
#include "memprof/error.hpp"
#include "models/runtimes/traits.hpp"
#include "profile/finalise.hpp"
#include "profile/findings.hpp"
#include "profile/names.hpp"

namespace memprof {
namespace {

/// Empty where it can.
std::string what_installed_lacks(const Workload& workload, bool on_virtual_gpu) {
  const RunnerOptions& options = workload.options;
  if (options.runtime != Runtime::transformers) return "--runtime " + name_of(options.runtime);
  if (options.tp > 1) return "--tp";
  if (options.kv_dtype != KvDtype::model) return "--kv-dtype " + name_of(options.kv_dtype);
  if (options.attention == Attention::repeat_kv) return "--attention repeat-kv";
  return workload.dtype == Dtype::fp8 && !on_virtual_gpu ? "--dtype fp8 on a real GPU" : "";
}

/// Another worker than our own may have the engine, and says so itself if not.
std::string why_worker_lacks_builtin(const Request& request, const Plan& plan) {
  const bool is_own = request.launcher.empty() && worker_path() == own_worker_path();
  return is_own && !plan.sizes_pool ? why_no_builtin_engine() : "";
}

}  // namespace

void choose_engine(const Request& request, const ModelSource& model, Plan& plan) {
  const bool by_choice = request.engine == EngineChoice::installed;
  const std::string absent =
      by_choice || model.unsupported ? "" : why_worker_lacks_builtin(request, plan);
  plan.installed = by_choice || model.unsupported || !absent.empty();
  if (!plan.installed) return;
  const bool on_cpu = !plan.devices.empty() && std::holds_alternative<CpuDevice>(plan.devices[0]);
  std::string lacking =
      plan.sizes_pool ? "" : what_installed_lacks({.options = request.options}, true);
  if (on_cpu) lacking = "--device cpu";
  if (request.weights == Weights::real) lacking = "--weights real";
  if (!absent.empty()) {
    if (request.engine == EngineChoice::builtin) lacking = "--engine builtin";
    if (!lacking.empty()) throw InputError(lacking + " needs the built-in engine, and " + absent);
  }
  std::string reason = model.unsupported.value_or("this memprof has no built-in engine");
  // The list of the types that it has helps only those who asked for it.
  if (request.engine != EngineChoice::builtin) reason = reason.substr(0, reason.find(" (it has"));
  const std::string refusal =
      fmt::format("the built-in decoder cannot run {}: {}", in_quotes(model.name), reason);
  if (request.engine == EngineChoice::builtin)
    throw InputError(refusal + "; --engine installed may" + model.lower_bound);
  if (!lacking.empty())
    throw InputError((model.unsupported ? refusal + "; and " : "") +
                     "the installed engine does not take " + lacking + model.lower_bound);
  // These tell of the built-in decoder's reading.
  plan.notes.clear();
  if (request.engine == EngineChoice::automatic) {
    plan.notes.push_back(fmt::format("Your own {} ran this model, since {}.",
                                     traits_of({.runtime = request.options.runtime}).name, reason));
  }
}

void check_installed(const Workload& workload, bool on_virtual_gpu) {
  const std::string lacking = what_installed_lacks(workload, on_virtual_gpu);
  if (!lacking.empty()) throw InputError("the installed engine does not take " + lacking);
}

std::string python_of(const std::string& chosen) {
  const char* usual = std::getenv("MEMPROF_PYTHON");
  return !chosen.empty() ? chosen : usual != nullptr ? usual : "python3";
}

void add_unanswered_reads_warning(Run& run) {
  if (run.unanswered_reads.empty()) return;
  doubt(run, codes::unanswered_reads,
        "the model read values that the virtual GPU does not compute, most often at " +
            run.unanswered_reads[0].place + ".");
}

void add_installed_warnings(Run& run, const ModelSpec& model) {
  if (run.status == Status::failed) forget_memory(run, "the run failed");
  add_unanswered_reads_warning(run);
  const Dtype dtype = run.workload.value_or(Workload{}).dtype;
  if (run.memory.peak_bytes && (dtype == Dtype::stored || dtype == Dtype::fp8)) {
    warn(run, "stored_weights",
         fmt::format(
             "The weights have the sizes in which they are stored: {}. Their products have no "
             "scratch memory here.",
             dtype == Dtype::stored && model.stored ? model.stored->name
                                                    : "FP8 in blocks of 128 x 128"));
  }
  add_virtual_card_warnings(run);
}

}  // namespace memprof

// From llama-server's buffers to a run's figures, and to whether the machine holds them.
#include "analysis/card_caveats.hpp"
#include "built_with.hpp"
#include "models/runtimes/llama_cpp/model.hpp"
#include "profile/finalise.hpp"
#include "profile/findings.hpp"
#include "profile/runs.hpp"

namespace memprof::llama_cpp {
namespace {

/// What the card loses beyond the buffers as the first kernels and cuBLAS load: 37 to 38 MiB on
/// each of four P100s in 19 logs of miminashi/llm-server-ops. From Hopper on, cuBLAS's workspace is
/// larger (ggml_backend_cuda_context::cublas_handle).
constexpr std::int64_t loaded_kernels_bytes = 38 * mib;
constexpr std::int64_t hopper_workspace_bytes = 28 * mib;
constexpr std::int64_t hopper_capability = 90;
/// The table reads these for the sake of older builds.
constexpr const char* removed_flags =
    "--mmap --no-mmap --mlock -dio --direct-io -ndio --no-direct-io -dt --defrag-thold -cd "
    "--ctx-size-draft --draft --draft-n --draft-max --draft-min --draft-n-min --spec-replace "
    "--spec-ngram-size-n --spec-ngram-size-m --spec-ngram-min-hits --spec-ngram-check-rate "
    "--verbose-prompt";

Category category_of_buffer(const std::string& name) {
  if (name == "kv_cache" || name == "recurrent_state") return Category::kv_cache;
  if (name == "compute" || name == "rotation") return Category::activations;
  return name == "scratch"                       ? Category::workspace
         : name == "model" || name == "adapters" ? Category::weights
                                                 : Category::other;
}

void add_buffers(Run& run, const Start& start, const Model& model, const std::vector<Gpu>& cards) {
  Memory& m = run.memory;
  const std::int64_t layers = model.all_layers.value_or(0);
  Placement& placement = run.placement.emplace(
      Placement{layers, std::min(start.gpu_layers, layers), start.places.back().expert_bytes});
  Split split;
  std::int64_t contexts = 0;
  for (std::size_t i = 0; i < cards.size(); ++i) {
    auto buffers = start.places[i].buffers;
    if (i == 0) buffers["projector"] += model.source.tower_bytes;
    std::erase_if(buffers, [](const auto& buffer) { return buffer.second == 0; });
    for (const auto& [name, bytes] : buffers) split[category_of_buffer(name)] += bytes;
    if (buffers.contains("recurrent_state"))
      m.recurrent_state_bytes = m.recurrent_state_bytes.value_or(0) + buffers["recurrent_state"];
    // A card that holds nothing is never opened.
    if (!buffers.empty())
      contexts += buffers["context"] =
          cards[i].outside_allocator_bytes + loaded_kernels_bytes +
          (cards[i].compute_capability >= hopper_capability ? hopper_workspace_bytes : 0);
    placement.cards.push_back({cards[i].key, cards[i].capacity_bytes, buffers});
  }
  m.weights_bytes = split[Category::weights];
  m.kv_cache_bytes = split[Category::kv_cache];
  m.activations_bytes = split[Category::activations];
  m.at_peak = split;
  m.peak_bytes = m.peak_allocated_bytes = m.peak_reserved_bytes = split.total();
  m.outside_allocator_bytes = contexts;
  m.host_buffers = start.places.back().buffers;
  for (const char* always : {"model", "kv_cache", "recurrent_state", "compute", "output"})
    m.host_buffers[always];
  run.device.ram_bytes = model.ram_bytes;
  if (cards[0].shares_host_memory) run.device.ram_bytes = spare_bytes(placement.cards[0]);
  finalise(run);
}

}  // namespace

void judge_start(Run& run, const Start& start, const Model& model, const Gpu& machine,
                 double margin) {
  add_buffers(run, start, model, cards_in(machine));
  const auto refuse = [&](const std::string& reason) {
    run.status = Status::out_of_memory;
    run.error = run.error ? *run.error + ". " + reason : reason;
  };
  const std::vector<CardBuffers> cards = run.placement.value_or(Placement{}).cards;
  for (std::size_t i = 0; i < cards.size(); ++i) {
    const std::int64_t lacking =
        std::llround(margin * real(cards[i].capacity_bytes)) - spare_bytes(cards[i]);
    if (lacking > 0)
      refuse(
          fmt::format("It needs {} more than {} has{}", format_size(lacking),
                      cards.size() > 1 ? fmt::format("CUDA{} ({})", i, cards[i].gpu) : "the card",
                      margin > 0 ? " within the margin" : ""));
  }
  if (const std::int64_t lacking = -spare_ram(run).value_or(0); lacking > 0) {
    auto& host = run.memory.host_buffers;
    refuse(fmt::format("The host needs {} more RAM{}, with {} left for the system",
                       format_size(lacking),
                       lacking <= host["prompt_cache"] + host["checkpoints"]
                           ? " once its caches of prompts have filled"
                           : "",
                       format_size(system_ram_bytes)));
  } else if (start.error) {
    refuse(*start.error);
  } else if (std::ranges::count_if(cards, [](auto& card) { return spare_bytes(card) < 0; }) < 2) {
    mark_if_within_capacity_error(run);
  }
  if (model.source.tower_bytes > 0) {
    warn(run, "tower_in_file",
         "The file holds a vision or audio tower of {bytes}, which only Ollama loads. Its weights "
         "are counted, and its compute buffer is not.",
         {{"bytes", model.source.tower_bytes}});
  }
}

std::int64_t judge_users(Run& run, const Start& start) {
  const Workload load = run.workload.value_or(Workload{});
  const std::int64_t sharing =
      start.is_unified ? std::min(start.context / load.context, start.slots) : start.slots;
  const std::int64_t users = start.slot_context < load.context ? 0 : sharing;
  if (load.batch <= users) return users;
  run.status = Status::out_of_memory;
  run.error = fmt::format("Its context and slots hold {} at this context", counted(users, "user"));
  drop_findings(run, "too_close");
  return users;
}

void add_caveats(Run& run, const Start& start, const Request& request) {
  const RunnerOptions options = run.workload.value_or(Workload{}).options;
  if (!start.has_flash_attention && options.attention == Attention::fused &&
      run.memory.kv_cache_bytes > run.memory.recurrent_state_bytes.value_or(0)) {
    warn(run, "no_flash_attention",
         "llama.cpp has no flash attention for these heads and this cache, so the compute buffer "
         "holds the attention's scores.");
  }
  const std::string version = MEMPROF_LLAMA_CPP_VERSION;
  const std::string build = request.options.runtime_version.value_or(version);
  const auto old = std::ranges::find_first_of(request.arguments, split_at(removed_flags, ' '));
  if (old != request.arguments.end() || !version.starts_with(build)) {
    warn(run, "other_build",
         fmt::format("These are the buffers of llama.cpp {}, {}. Builds before the summer of 2026 "
                     "take several hundred MiB more.",
                     version,
                     old != request.arguments.end() ? "which no longer takes " + *old
                                                    : "and not of " + printable(build)));
  }
  if (setting_of(options, "cache-ram") == "-1")
    run.notes.emplace_back("The host's figure leaves out the prompt cache, which has no limit.");
}

}  // namespace memprof::llama_cpp

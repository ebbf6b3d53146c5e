#include "models/job/gguf_job.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "analysis/card_caveats.hpp"
#include "base/bisect.hpp"
#include "base/units.hpp"
#include "models/job/gguf_source.hpp"
#include "models/job/target.hpp"
#include "models/runtimes/llama_buffers.hpp"
#include "models/runtimes/traits.hpp"
#include "profile/finalise.hpp"
#include "profile/findings.hpp"

namespace memprof {
namespace {

/// Where the whole model does not fit at this context, Ollama's default, its layers are counted.
constexpr std::int64_t short_context = 4096;

std::int64_t spare_on(const Gpu& gpu, double margin) {
  return static_cast<std::int64_t>(margin * static_cast<double>(gpu.capacity_bytes));
}

class GgufJob {
 public:
  explicit GgufJob(const Request& request)
      : request_(request),
        source_(load_gguf_source(request)),
        all_layers_(all_gpu_layers(source_.gguf)),
        limit_(source_.info.max_context.value_or(0)) {}

  Profile profile() const {
    Profile profile{.producer = Producer::run,
                    .environment = {.memprof = MEMPROF_VERSION},
                    .model = source_.info};
    const std::vector<DeviceChoice> devices = cards({fallback_gpu()}, profile.notes);
    if (request_.gpus.empty() && !request_.gpu_memory_bytes)
      profile.notes.insert(profile.notes.begin(), "No --gpu was named, so this is a virtual T4.");
    if (const std::int64_t extra = usual_slots_extra_bytes(source_.gguf, settled(request_.options));
        extra > 0 && std::ranges::count(request_.batches, 1) > 0) {
      profile.notes.push_back(fmt::format(
          "Batch 1 is llama-server -np 1. Without -np it makes {} slots, and needs up to {} more.",
          usual_slots, format_size(extra)));
    }
    const std::vector<Workload> sweep = workloads(
        request_.contexts.empty() ? default_contexts(limit_, cell_step / 2) : request_.contexts);
    check_range("the number of runs in the sweep", std::ssize(devices) * std::ssize(sweep), 1,
                most_runs);
    for (const DeviceChoice& device : devices) {
      const Gpu& gpu = std::get<Gpu>(device);
      for (const Workload& workload : sweep) {
        Run& run = profile.runs.emplace_back(size_up(gpu, workload));
        note_derived_context(run, device);
        mark_if_within_capacity_error(run);
        const std::int64_t headroom = run.memory.headroom_bytes.value_or(0);
        if (headroom >= 0) continue;
        run.status = Status::out_of_memory;
        run.error = fmt::format("It needs {} more than the card has", format_size(-headroom));
        const std::int64_t spare = spare_on(gpu, FitRequest{}.margin);
        if (const auto fewer = most_layers(gpu, workload, spare).run; fewer && fewer->workload) {
          *run.error += fmt::format("; --gpu-layers {} of {} would fit",
                                    fewer->workload->options.gpu_layers.value_or(0), all_layers_);
        }
      }
    }
    return profile;
  }

  Fit fit(double margin) const {
    const bool context_given = !request_.contexts.empty();
    const bool layers_given = request_.options.gpu_layers.has_value();
    if (context_given && layers_given) {
      throw InputError(
          "give --gpu-layers to find the context, or --context to find the layers; `memprof run` "
          "tries both");
    }
    Fit fit{.model = source_.info.name,
            .axis = context_given ? Axis::layers : Axis::context,
            .margin = margin,
            .all_layers = all_layers_};
    const std::vector<Workload> starts =
        workloads(context_given ? request_.contexts : std::vector{std::min(short_context, limit_)});
    const std::vector<Gpu>& catalogue = gpu_catalogue();
    const auto devices = cards({catalogue.begin(), catalogue.end()}, fit.notes);
    if (const auto note = derived_context_note(devices)) fit.notes.push_back(*note);
    for (const DeviceChoice& device : devices) {
      const Gpu& gpu = std::get<Gpu>(device);
      if (const auto note = resized_note(gpu.key, gpu.capacity_bytes)) fit.notes.push_back(*note);
      const std::int64_t spare = spare_on(gpu, margin);
      for (const Workload& start : starts) {
        Found found = context_given ? Found{} : longest_context(gpu, start, spare);
        const bool counts_layers =
            !layers_given && (!found.run || found.too_large.value_or(INT64_MAX) <= start.context);
        if (counts_layers) found = most_layers(gpu, start, spare);
        fit.results.push_back({.gpu = gpu.key,
                               .capacity_bytes = gpu.capacity_bytes - spare,
                               .workload = start,
                               .found = std::move(found),
                               .counts_layers = counts_layers});
      }
    }
    return fit;
  }

 private:
  /// Those that the request names, or else `usual`. Adds the notes that go with them.
  std::vector<DeviceChoice> cards(const std::vector<DeviceChoice>& usual,
                                  std::vector<std::string>& notes) const {
    std::vector<DeviceChoice> devices =
        choose_devices(request_.gpus, request_.gpu_memory_bytes, "");
    if (devices.empty()) devices = usual;
    notes = source_.notes;
    return devices;
  }

  std::vector<Workload> workloads(const std::vector<std::int64_t>& contexts) const {
    RunnerOptions options = settled(request_.options);
    if (options.gpu_layers >= all_layers_) options.gpu_layers.reset();
    std::vector<Workload> all;
    for (const std::int64_t batch : std::set(request_.batches.begin(), request_.batches.end())) {
      for (const std::int64_t context : std::set(contexts.begin(), contexts.end()))
        all.push_back(
            {.dtype = Dtype::stored, .batch = batch, .context = context, .options = options});
    }
    return all;
  }

  Run size_up(const Gpu& gpu, const Workload& workload) const {
    Run run{.id = run_id(gpu.key, workload, request_),
            .label = fmt::format("batch {}, context {}", workload.batch, workload.context),
            .device = {.kind = DeviceKind::virtual_gpu,
                       .name = gpu.name,
                       .capacity_bytes = gpu.capacity_bytes,
                       .gpu = gpu.key,
                       .compute_capability = gpu.compute_capability,
                       .multiprocessors = gpu.multiprocessors},
            .workload = workload,
            .engine = Engine{.name = "rules", .version = MEMPROF_VERSION}};
    add_llama_buffers(run, source_.gguf, workload);
    for (const Finding& finding : source_.findings) add_finding(run, finding);
    run.memory.outside_allocator_bytes = gpu.outside_allocator_bytes;
    explain(run, {"time", "bound"}, "memprof has no curves for llama.cpp's kernels");
    explain(run, {"trace", "sensors", "quality"}, "nothing was run");
    finalise(run);
    return run;
  }

  /// The last of `low` to `high` at which `vary`'s workload leaves `spare_bytes`.
  Found search(const Gpu& gpu, std::int64_t spare_bytes, std::int64_t low, std::int64_t high,
               const std::function<Workload(std::int64_t)>& vary) const {
    Found found{.confirmed = true};
    const std::int64_t last = last_fitting(low, high, [&](std::int64_t value) {
      ++found.runs;
      return size_up(gpu, vary(value)).memory.headroom_bytes >= spare_bytes;
    });
    if (last >= low) found.run = size_up(gpu, vary(last));
    if (last < high) found.too_large = last + 1;
    return found;
  }

  Found most_layers(const Gpu& gpu, Workload workload, std::int64_t spare_bytes) const {
    return search(gpu, spare_bytes, 0, all_layers_, [&](std::int64_t layers) {
      workload.options.gpu_layers = layers;
      return workload;
    });
  }

  Found longest_context(const Gpu& gpu, Workload workload, std::int64_t spare_bytes) const {
    const std::int64_t longest = std::min(limit_, most_cells / workload.batch);
    const auto context_at = [&](std::int64_t steps) {
      return std::min(steps * cell_step, longest);
    };
    workload.options.gpu_layers = workload.options.gpu_layers.value_or(all_layers_);
    Found found =
        search(gpu, spare_bytes, 1, divide_up(longest, cell_step), [&](std::int64_t steps) {
          workload.context = context_at(steps);
          return workload;
        });
    if (found.too_large) found.too_large = context_at(*found.too_large);
    return found;
  }

  const Request& request_;
  GgufSource source_;
  std::int64_t all_layers_;
  std::int64_t limit_;
};

}  // namespace

bool reads_gguf(const RunnerOptions& options) {
  return traits_of({.runtime = options.runtime}).reads_gguf;
}

Profile profile_gguf(const Request& request) { return GgufJob(request).profile(); }

Fit fit_gguf(const FitRequest& request) {
  Request one_card = request.request;
  for (const std::int64_t degree : request.degrees) {
    one_card.options.tp = degree;
    check_gguf_request(one_card);
  }
  return GgufJob(one_card).fit(request.margin);
}

}  // namespace memprof

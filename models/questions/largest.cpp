#include "models/questions/largest.hpp"

#include <fmt/format.h>

#include <atomic>

#include "models/questions/placement.hpp"
#include "models/runtimes/options.hpp"
#include "models/workers/spare_cores.hpp"

namespace memprof {
namespace {

constexpr double largest_margin = 0.5;
/// Where a whole model does not fit at this context, llama.cpp's least, it is placed.
constexpr std::int64_t short_context = 4096;

/// Whether a command fixes the longest context, and leaves a search something else to find.
bool fixes_context(const LoadedModel& model) {
  const RunnerOptions& given = model.request.options;
  const auto flags = runtime_of(given).flags;
  return flags != nullptr && counted_setting(given, flags().length_setting) > 0;
}

/// With a workload for each degree, dtype and batch, and for each context that is given.
std::unique_ptr<LoadedModel> load_for_search(const FitRequest& fit) {
  Request request = fit.request;
  if (!has_machine(request)) request.gpus = usual_gpu_keys();
  // The usual sweep of contexts would count against the limit on runs.
  const std::vector<DeviceChoice> cards = named_devices(request);
  if (!request.gpus.empty()) request.gpus.resize(1);
  std::unique_ptr<LoadedModel> model;
  std::vector<Workload> workloads;
  for (const std::int64_t degree :
       fit.degrees.empty() ? std::vector{request.options.tp} : fit.degrees) {
    request.options.tp = degree;
    model = load_model(request);
    const std::int64_t longest = model->workloads.back().context;
    std::ranges::copy_if(model->workloads, std::back_inserter(workloads), [&](const Workload& one) {
      return !request.contexts.empty() || one.context == longest;
    });
  }
  model->workloads = workloads;
  if (!cards.empty()) model->use(cards);
  return model;
}

/// Gives a search by rule the run of its answer, or the reason why it has none. An installed engine
/// confirms it here.
void confirm(Sizer& sizer, FitResult& result, Axis axis, Trial trial) {
  Found& found = result.found;
  Workload workload = answer_of(result).value_or(result.workload);
  if (!found.run && axis == Axis::context && !result.is_placed)
    set_axis(workload, axis, found.too_large.value_or(0));
  trial.purpose = Purpose::answer;
  Outcome outcome = sizer.size(workload, trial);
  Run& run = outcome.run;
  if (run.status == Status::failed) throw RunError(run.error.value_or(""));
  if (run.status != Status::ok || !run.workload) {
    result.refusal = (axis == Axis::context && !result.is_placed
                          ? fmt::format("at context {}, ", workload.context)
                          : "") +
                     run.error.value_or("");
    if (!result.is_placed) found.too_large = axis == Axis::batch ? 1 : workload.context;
    return found.run.reset();
  }
  // One start gives a server's users.
  if (axis == Axis::batch && outcome.users) {
    found = {.too_large = *outcome.users + 1, .confirmed = true, .runs = 1};
    run.workload->batch = *outcome.users;
    if (*outcome.users / workload.options.dp <
        run.memory.kv_pool_tokens.value_or(0) / workload.context)
      warn(run, "sequence_limit",
           fmt::format("The pool holds more, but {} runs at most {} users.", sizer.runtime().name,
                       sizer.model().sequences_flag));
  }
  found.run = std::move(run);
  result.deployment = outcome.deployment;
  if (const auto& started = outcome.deployment)
    result.command = command_for(sizer.model().request, *started);
}

/// The longest context with the layers where they are. Then the fastest placement: at the
/// workload's context, if that is given or is longer, and else at that one. `confirm` sizes it.
FitResult place(Sizer& sizer, Workload workload, bool has_context, const Trial& trial) {
  const LoadedModel& model = sizer.model();
  const Search search = sizer.search(Axis::context, with_layers_fixed(workload, model),
                                     model.info.max_context.value_or(0), trial);
  FitResult result{.found = find_largest(search)};
  if (const auto longest = answer_of(result)) result.longest_context = longest->context;
  const std::int64_t longest = result.longest_context.value_or(0);
  result.is_placed = has_context || longest < workload.context;
  if (result.is_placed) result.found = {.confirmed = true, .runs = result.found.runs};
  if (!has_context) set_axis(workload, Axis::context, std::max(longest, workload.context));
  // --gpu-layers is the user's choice, and only its context is sought.
  const bool is_chosen = model.request.options.gpu_layers.has_value();
  if (is_chosen && longest > 0) workload.context = longest;
  result.found.run = Run{
      .workload = is_chosen ? workload
                            : changed(workload, fastest_placement(sizer, workload, trial).change)};
  return result;
}

FitResult answer(Sizer& sizer, Workload start, const Fit& fit, const Trial& trial) {
  const Axis axis = fit.axis;
  const LoadedModel& model = sizer.model();
  const std::int64_t limit = model.info.max_context.value_or(0);
  FitResult result{.found = {.confirmed = true, .runs = 1}};
  if (axis == Axis::context && !fit.seeks_placement)
    start.context = model.all_layers ? std::min(short_context, limit) : limit;
  try {
    if (model.all_layers) {
      result = place(sizer, start, fit.seeks_placement, trial);
    } else if (axis == Axis::context) {
      result.found = find_largest(sizer.search(axis, start, limit, trial));
    } else if (!sizer.runtime().has_pool) {
      result.found = find_largest(sizer.search(axis, start, most_batch, trial));
    }
    result.workload = start;
    if (sizer.runtime().follows_rules) confirm(sizer, result, axis, trial);
  } catch (const RunError& error) {
    result = {.workload = start, .error = error.what()};
  }
  result.gpu = sizer.gpu()->key;
  result.capacity_bytes = trial.capacity_bytes.value_or(0);
  if (const auto& run = result.found.run; run && run->workload) {
    result.workload.options.runtime_version = run->workload->options.runtime_version;
    const std::vector<Change> changes = model.changes(*run);
    result.takes_narrow_cache = std::ranges::count(changes, Harm::cache_8bit, &Change::harm) > 0;
  }
  return result;
}

/// Largest first. A file that cannot be sized is a result with an error.
Fit rank_files(const FitRequest& asked, const JobCallbacks& callbacks) {
  Fit all{.model = asked.request.model_name};
  for (std::int64_t done = 0; const std::vector<RemoteGguf>& files : asked.files) {
    if (callbacks.on_progress)
      callbacks.on_progress({done++, std::ssize(asked.files), files[0].name});
    FitRequest one{asked.request, asked.degrees, asked.margin};
    one.request.model = files[0].name;
    one.request.model_name += ":" + files[0].name;
    one.request.remote_files = files;
    std::vector<FitResult> results;
    try {
      const Fit fit = find_fit(one, {.should_stop = callbacks.should_stop});
      results = fit.results;
      all = {all.model,   fit.axis,      fit.seeks_placement, fit.margin,   fit.notes,
             all.results, fit.installed, fit.all_layers,      fit.stored_as};
    } catch (const InputError& error) {
      if (&files == &asked.files.back() && !all.all_layers) throw;
      results = {{.workload = {.options = asked.request.options}, .error = error.what()}};
    }
    for (FitResult& result : results) {
      result.file = std::filesystem::path(files[0].name).stem();
      for (const RemoteGguf& file : files) result.file_bytes += file.role.empty() ? file.bytes : 0;
      all.results.push_back(result);
    }
    if (callbacks.should_stop && callbacks.should_stop()) break;
  }
  std::erase_if(all.notes,
                [&](const std::string& note) { return note.find(".gguf") != note.npos; });
  std::ranges::stable_sort(all.results, std::greater(), &FitResult::file_bytes);
  return all;
}

}  // namespace

double usual_margin(const RuntimeModule& runtime) {
  constexpr double share = 0.05;
  return runtime.has_pool ? 0 : share;
}

bool has_machine(const Request& request) {
  return !request.gpus.empty() || request.gpu_memory_bytes ||
         (runtime_of(request.options).format == ModelFormat::gguf && !own_machine().empty());
}

Fit find_fit(const FitRequest& asked, const JobCallbacks& callbacks) {
  if (!asked.files.empty()) return rank_files(asked, callbacks);
  const Request& request = asked.request;
  const double margin = asked.margin.value_or(usual_margin(runtime_of(request.options)));
  if (margin < 0 || margin > largest_margin) throw InputError("--margin must be from 0% to 50%");
  const std::unique_ptr<LoadedModel> model = load_for_search(asked);
  const bool has_context = !request.contexts.empty() || fixes_context(*model);
  Fit fit{.model = model->info.name,
          .axis = has_context && !model->all_layers ? Axis::batch : Axis::context,
          .seeks_placement = has_context && model->all_layers,
          .margin = margin,
          .notes = model->notes,
          .installed = model->installed,
          .all_layers = model->all_layers,
          .stored_as = model->info.stored_as};
  if (fit.axis == Axis::batch && request.batches != Request{}.batches)
    throw InputError(
        "give --batch to find the context, or --context to find the batch; `memprof run` tries "
        "both");
  if (fit.seeks_placement && request.options.gpu_layers)
    throw InputError(
        "give --gpu-layers to find the context, or --context to find the placement; `memprof run` "
        "tries both");
  if (const auto note = derived_context_note(model->devices); note) fit.notes.push_back(*note);
  for (const Gpu& gpu : model->predictor.cards) {
    if (const auto note = resized_note(gpu.key, gpu.capacity_bytes)) fit.notes.push_back(*note);
  }

  const std::vector<Workload>& workloads = model->workloads;
  std::vector<std::optional<FitResult>> results(model->devices.size() * workloads.size());
  check_range("the number of runs in the sweep", std::ssize(results), 1, most_runs);
  std::atomic<std::int64_t> finished = 0;
  const auto work = [&](Sizer& sizer, std::size_t i, bool is_helper) {
    const Gpu& gpu = *sizer.gpu();
    const Workload& start = workloads[i % workloads.size()];
    const auto report = [&](const std::string& step) {
      if (callbacks.on_progress && !is_helper)
        callbacks.on_progress({finished, std::ssize(results),
                               fmt::format("{}, {}", gpu.key, name_of(start.dtype)), step});
    };
    const auto margin_bytes = static_cast<std::int64_t>(margin * real(gpu.capacity_bytes));
    results[i] = answer(
        sizer, start, fit,
        {Purpose::search, gpu.capacity_bytes - margin_bytes, report, /*chooses_settings=*/true});
    ++finished;
  };
  try {
    share_out(may_use_spare_cores(*model), results.size(), [&](bool is_helper) {
      return [&, is_helper, sizer = std::shared_ptr<Sizer>(),
              card = results.size()](std::size_t i) mutable {
        if (const std::size_t wanted = i / workloads.size();
            std::exchange(card, wanted) != wanted) {
          sizer.reset();
          sizer = std::make_shared<Sizer>(*model, model->devices[card],
                                          JobCallbacks{.should_stop = callbacks.should_stop});
        }
        work(*sizer, i, is_helper);
      };
    });
  } catch (const Stopped&) {
    fit.notes.emplace_back("INCOMPLETE: the search was stopped.");
  }
  for (auto& result : results) {
    if (result) fit.results.push_back(std::move(*result));
  }
  return fit;
}

}  // namespace memprof

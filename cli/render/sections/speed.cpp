// How fast it runs, what limits that, and what quantisation costs.
#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "analysis/timing/latency.hpp"
#include "cli/render/sections/sections.hpp"
#include "models/runtimes/runtime.hpp"
#include "profile/names.hpp"
#include "profile/runs.hpp"

namespace memprof::render {
namespace {

constexpr std::size_t kernels_shown = 3;
constexpr std::size_t phases_told = 3;

bool is_timed(const Run* run) {
  return std::ranges::any_of(run->phases, [](const PhaseResult& p) { return p.time.has_value(); });
}

/// Every series at one workload: the most demanding that each timed series could run.
struct Timed {
  std::string workload_name;
  std::vector<std::pair<std::string, const Run*>> runs;
};

Timed choose_timed(const View& view) {
  const Run* chosen = nullptr;
  for (const Series& series : view.series) {
    const Run* hardest = nullptr;
    for (const Run* run : series.runs) {
      if (is_timed(run) && (hardest == nullptr || demand(run) > demand(hardest))) hardest = run;
    }
    if (hardest != nullptr && (chosen == nullptr || demand(hardest) < demand(chosen)))
      chosen = hardest;
  }
  Timed timed;
  if (chosen == nullptr) return timed;
  if (chosen->workload) timed.workload_name = " at " + view.workload_name(*chosen->workload);
  for (const Series& series : view.series) {
    const auto found = std::ranges::find(series.runs, demand(chosen), demand);
    if (found != series.runs.end() && is_timed(*found))
      timed.runs.emplace_back(series.title, *found);
  }
  return timed;
}

std::string speed_text(const Run& run, const PhaseResult* phase) {
  if (phase == nullptr || !phase->time || phase->time->median_ms <= 0) return "-";
  const Timing& time = *phase->time;
  const bool rate = run.workload && phase->name == decode_phase;
  const bool seconds = time.median_ms >= 1e4;
  const auto figure = [&](double ms) {
    return format_figure(rate      ? 1e3 * static_cast<double>(phase->tokens) / ms
                         : seconds ? ms / 1e3
                                   : ms);
  };
  std::string text = figure(time.median_ms) + (rate ? " tok/s" : seconds ? " s" : " ms");
  if (const double low = time.low_ms.value_or(0), high = time.high_ms.value_or(0);
      low > 0 && high > 0) {
    return fmt::format("{} ({}-{})", text, figure(rate ? high : low), figure(rate ? low : high));
  }
  if (time.samples_ms.size() < 2) return text;
  std::vector<double> sorted = time.samples_ms;
  std::ranges::sort(sorted);
  const std::size_t tenth = sorted.size() / 10;
  const double spread_ms = sorted[sorted.size() - 1 - tenth] - sorted[tenth];
  return fmt::format("{} ({})", text, percent(spread_ms / time.median_ms));
}

/// Whether a faster card, or a faster host, would help.
void add_busy_remarks(const Timed& timed, Section& section) {
  for (const auto& [title, run] : timed.runs) {
    for (const PhaseResult& phase : run->phases) {
      const Timing time = phase.time.value_or(Timing{});
      if (!time.gpu_ms || !time.host_ms || time.median_ms <= 0) continue;
      const auto share = [&](std::optional<double> ms) {
        return percent(ms.value_or(0) / time.median_ms);
      };
      section.emplace_back(aside(fmt::format(
          "{} {}: the GPU is busy {} of the time and the host {}; an ideal kernel would need {}.",
          title, phase.name, share(time.gpu_ms), share(time.host_ms), share(time.floor_ms))));
    }
  }
}

std::vector<Cell> share_row(const Timed& timed, std::int64_t prompts) {
  std::vector<Cell> row = {{.text = "    one prompt's share"}};
  for (const auto& [title, run] : timed.runs) {
    const PhaseResult* all = find_phase(*run, prefill_phase);
    PhaseResult one;
    if (all != nullptr && all->time) {
      one.time = {
          .source = all->time->source,
          .median_ms = all->time->median_ms / static_cast<double>(prompts),
      };
    }
    row.push_back({.text = speed_text(*run, &one)});
  }
  return row;
}

/// Empty unless some run has such a time.
std::vector<Cell> weight_only_row(const Timed& timed) {
  std::vector<Cell> row = {{.text = "  decode, weight-only *"}};
  bool has_any = false;
  for (const auto& [title, run] : timed.runs) {
    const PhaseResult* decode = find_phase(*run, decode_phase);
    PhaseResult other = decode != nullptr ? *decode : PhaseResult{};
    other.time = other.weight_only_time;
    has_any |= other.time.has_value();
    row.push_back({.text = speed_text(*run, &other)});
  }
  return has_any ? row : std::vector<Cell>();
}

std::string bound_text(const PhaseResult& phase) {
  if (!phase.bound) return "-";
  constexpr std::array words = {"memory bandwidth", "compute", "launches"};
  return words[static_cast<std::size_t>(*phase.bound)];
}

/// What a prediction rests on, or whose kernels were timed.
Section method_remarks(const Timed& timed) {
  std::map<std::string, std::vector<std::string>> titles;
  for (const auto& [title, run] : timed.runs) {
    const Dtype dtype = run->workload.value_or(Workload{}).dtype;
    if (run->time_basis.contains("products")) {
      titles[run->time_basis.at("products")].push_back(title);
    } else if (is_quantized(dtype) && dtype != Dtype::stored) {
      titles[!has_installed_engine(*run)
                 ? "memprof's own weight-only kernels; other runtimes differ in speed"
                 : "bitsandbytes' own kernels"]
          .push_back(title);
    }
  }
  Section remarks;
  for (const auto& [method, some] : titles)
    remarks.emplace_back(aside(fmt::format("{}: {}.", joined(some), method)));
  return remarks;
}

/// Whether its speed is not what its runtime would give for that dtype.
bool has_own_kernels(const Run& run) {
  const Workload workload = run.workload.value_or(Workload{});
  return is_quantized(workload.dtype) && workload.dtype != Dtype::stored &&
         !has_installed_engine(run) && !run.time_basis.contains("setting") &&
         !style_of(workload.options).is_server;
}

/// For a run that is timed.
Timing first_time(const Run& run) {
  const auto timed =
      std::ranges::find_if(run.phases, [](const PhaseResult& p) { return !!p.time; });
  return timed->time.value_or(Timing{});
}

std::string source_remark(const Run& run) {
  const Timing time = first_time(run);
  if (time.source == TimeSource::measured)
    return "Measured medians, with the spread of the middle 80% in brackets.";
  return basis_remark(run);
}

std::string ceilings_text(const Ceilings& ceilings) {
  const bool tera = ceilings.flops_per_s >= 1e12;
  return fmt::format("{} GB/s and {} {}FLOP/s", format_figure(ceilings.bytes_per_s / 1e9),
                     format_figure(ceilings.flops_per_s / (tera ? 1e12 : 1e9)), tera ? "T" : "G");
}

std::string ceilings_remark(const Run& run, const Ceilings& ceilings) {
  std::string text = fmt::format("{} {}.", ceilings_text(ceilings),
                                 ceilings.source == TimeSource::measured ? "measured" : "listed");
  const PhaseResult* decode = find_phase(run, decode_phase);
  if (decode == nullptr || !decode->roofline) return text;
  const auto& batch = decode->roofline->compute_bound_batch;
  return text + (batch ? fmt::format(" Decode is compute-bound from batch {}.", *batch)
                       : " No batch makes decode compute-bound.");
}

std::string sensors_remark(const Sensors& sensors) {
  std::vector<std::string> parts;
  if (sensors.gpu_utilization && sensors.memory_utilization) {
    parts.push_back(fmt::format("GPU {} and memory {} of the time (for reference only)",
                                percent(*sensors.gpu_utilization),
                                percent(*sensors.memory_utilization)));
  }
  if (sensors.power_watts) parts.push_back(format_figure(*sensors.power_watts) + " W");
  if (sensors.joules_per_token)
    parts.push_back(format_figure(*sensors.joules_per_token) + " J a token");
  return joined(parts);
}

}  // namespace

std::string time_words(double ms) {
  return ms >= 1e3 ? format_figure(ms / 1e3) + " s" : format_figure(ms) + " ms";
}

std::string basis_remark(const Run& run) {
  std::map<std::string, std::string> basis = run.time_basis;
  const bool may_calibrate = run.workload && basis["host"] == typical_host().name;
  return fmt::format("Estimated (likely range) from {}, for {}{}.", basis["curves"],
                     basis["host"] + (may_calibrate ? " (--calibrate takes yours)" : ""),
                     basis.contains("link") ? ", over " + basis["link"] : "");
}

std::optional<std::string> decode_rate(const Run& run) {
  const PhaseResult* decode = find_phase(run, decode_phase);
  if (!run.workload || decode == nullptr || !decode->time || decode->time->median_ms <= 0)
    return std::nullopt;
  return format_figure(1e3 * static_cast<double>(decode->tokens) / decode->time->median_ms);
}

std::optional<Figure> speed_figure(const View& view) {
  const Timed timed = choose_timed(view);
  if (timed.runs.empty()) return std::nullopt;
  const Run& leading = *timed.runs[0].second;
  if (leading.placement) return rates_figure(leading);
  Figure figure{.label = "Speed"};
  const auto add = [&](const std::string& value, const char* unit, const std::string& rest) {
    if (figure.value.empty()) {
      figure.value = value + unit;
    } else {
      figure.rest += "; " + value;
    }
    figure.rest += rest;
  };
  for (const auto& [title, run] : timed.runs) {
    const auto rate = decode_rate(*run);
    if (!rate) continue;
    const auto setting = run->time_basis.find("setting");
    add(*rate, " tokens a second",
        (view.series.size() > 1 ? " in " + title : "") +
            (setting != run->time_basis.end() ? " with " + setting->second : ""));
  }
  // Of a pipeline, only the quickest model would have one.
  if (figure.value.empty() && !leading.pipeline) {
    for (const PhaseResult& phase : leading.phases | std::views::take(phases_told)) {
      if (phase.time) add(time_words(phase.time->median_ms), "", " for each " + phase.name);
    }
  }
  if (figure.value.empty()) return std::nullopt;
  if (leading.workload && timed.workload_name != " at " + view.focus_name)
    figure.rest += "," + timed.workload_name;
  std::string basis = name_of(first_time(leading).source);
  if (const auto& workload = leading.workload) {
    if (workload->batch > 1) basis += "; for the whole batch";
    const PhaseResult* decode = find_phase(leading, decode_phase);
    if (decode != nullptr && decode->bound == Bound::launch) basis += "; the CPU limits it";
    if (std::ranges::any_of(timed.runs,
                            [](const auto& one) { return has_own_kernels(*one.second); }))
      basis += "; quantised with memprof's own kernels";
  }
  figure.rest += " (" + basis + ")";
  return figure;
}

Section speed_section(const View& view) {
  if (view.first.placement) return {};
  if (view.first.step && view.first.step->time) return step_section(view);
  const Timed timed = choose_timed(view);
  if (timed.runs.empty()) {
    if (view.first.status != Status::ok || view.first.phases.empty()) return {};
    return {Paragraph{.text = "No times: " + why_missing(view.first, "time") + "."}};
  }
  const Run& leading = *timed.runs[0].second;
  Table table{.columns = {{.title = fmt::format("Speed{} ({})", timed.workload_name,
                                                name_of(first_time(leading).source)),
                           .align = Align::left}}};
  for (const auto& [title, run] : timed.runs) table.columns.push_back({.title = title});
  for (const PhaseResult& phase : leading.phases) {
    const bool first_token = leading.workload && phase.name == prefill_phase;
    std::vector<Cell> row = {{.text = "  " + (first_token ? "first token" : phase.name)}};
    const std::int64_t prompts = first_token ? leading.workload->batch : 1;
    if (prompts > 1) row[0].text += fmt::format(", all {} prompts", prompts);
    if (phase.repetitions > 1 && !leading.workload)
      row[0].text += fmt::format(", each of {}", phase.repetitions);
    for (const auto& [title, run] : timed.runs) {
      row.push_back({.text = speed_text(*run, find_phase(*run, phase.name))});
    }
    table.rows.push_back(std::move(row));
    if (prompts > 1) table.rows.push_back(share_row(timed, prompts));
  }
  const std::vector<Cell> weight_only = weight_only_row(timed);
  if (!weight_only.empty()) table.rows.push_back(weight_only);
  Section section = {table};
  if (!weight_only.empty())
    section.emplace_back(
        remark("* Kernels like memprof's, which a GPTQ checkpoint gets in Transformers."));
  section.emplace_back(aside(source_remark(leading)));
  if (leading.unavailable.contains("time") && !leading.workload)
    section.emplace_back(remark("No time where " + leading.unavailable.at("time") + "."));
  if (leading.workload && leading.workload->batch > 1) {
    section.emplace_back(remark("Tokens a second are those of the whole batch."));
  }
  std::ranges::move(method_remarks(timed), std::back_inserter(section));
  add_busy_remarks(timed, section);
  return section;
}

Section limits_section(const View& view) {
  Table table{.columns = {{.title = "What limits it", .align = Align::left},
                          {.title = "limited by", .align = Align::left},
                          {.title = "bandwidth"},
                          {.title = "compute"},
                          {.title = "attention", .align = Align::left}}};
  Section remarks;
  for (const auto& [title, run] : choose_timed(view).runs) {
    for (const PhaseResult& phase : run->phases) {
      if (!phase.roofline) continue;
      table.rows.push_back({{.text = fmt::format("  {} {}", title, phase.name)},
                            {.text = bound_text(phase)},
                            {.text = percent(phase.roofline->bandwidth_share)},
                            {.text = percent(phase.roofline->compute_share)},
                            {.text = joined(phase.attention_kernels)}});
    }
    if (run->ceilings)
      remarks.emplace_back(remark(title + ": " + ceilings_remark(*run, *run->ceilings)));
    const std::string sensors = run->sensors ? sensors_remark(*run->sensors) : "";
    if (!sensors.empty())
      remarks.emplace_back(remark(fmt::format("{}: NVML saw {}.", title, sensors)));
  }
  if (table.rows.empty()) return {};
  remarks.insert(remarks.begin(), {table, remark("Percentages are shares of these ceilings:")});
  return remarks;
}

Section kernels_section(const View& view) {
  Table table{.columns = {{.title = "Top kernels (CUPTI)", .align = Align::left},
                          {.title = "launches"},
                          {.title = "ms"}}};
  Section remarks;
  for (const auto& [title, run] : choose_timed(view).runs) {
    for (const PhaseResult& phase : run->phases) {
      if (!phase.trace) continue;
      const PhaseTrace& trace = *phase.trace;
      table.rows.push_back({{.text = fmt::format("  {} {}: GPU busy {}", title, phase.name,
                                                 percent(trace.busy_share))},
                            {.text = std::to_string(trace.launches)},
                            {.text = format_figure(trace.busy_ms)}});
      for (std::size_t i = 0; i < std::min(kernels_shown, trace.top_kernels.size()); ++i) {
        const KernelTime& kernel = trace.top_kernels[i];
        table.rows.push_back({{.text = "    " + kernel.name},
                              {.text = std::to_string(kernel.launches)},
                              {.text = format_figure(kernel.total_ms)}});
      }
    }
    if (!run->trace && run->ceilings && run->ceilings->source == TimeSource::measured &&
        run->device.kind != DeviceKind::cpu) {
      remarks.emplace_back(Paragraph{
          .text = fmt::format("No kernel trace for {}: {}.", title, why_missing(*run, "trace"))});
    }
  }
  if (!table.rows.empty()) remarks.insert(remarks.begin(), table);
  return remarks;
}

Section operators_section(const View& view) {
  Table table{.columns = {{.title = "Top operators (estimated)", .align = Align::left},
                          {.title = "launches"},
                          {.title = "GPU ms"}}};
  if (view.first.workload || view.first.status != Status::ok) return {};
  const auto add_phase = [&](const std::string& title, const PhaseOperators& operators,
                             std::int64_t times) {
    if (operators.top.empty()) return;
    const auto each = static_cast<double>(std::max<std::int64_t>(1, times));
    const auto add = [&](std::string name, std::int64_t launches, std::optional<double> ms) {
      table.rows.push_back({{.text = std::move(name)},
                            {.text = fmt::format("{:.0f}", static_cast<double>(launches) / each)},
                            {.text = ms ? format_figure(*ms / each) : "-"}});
    };
    const std::int64_t unpriced = operators.unpriced_launches;
    add("  " + title, operators.launches, unpriced > 0 ? std::nullopt : operators.gpu_ms);
    for (const KernelTime& one : operators.top | std::views::take(kernels_shown))
      add("    " + one.name, one.launches, one.total_ms);
    if (unpriced > 0) add("    not priced", unpriced, std::nullopt);
  };
  for (const PhaseResult& phase : view.first.phases) {
    add_phase(phase.name + (phase.repetitions > 1 ? ", each" : ""),
              phase.operators.value_or(PhaseOperators{}), phase.repetitions);
  }
  const TrainingStep step = view.first.step.value_or(TrainingStep{});
  for (const StepPart& part : step.parts)
    add_phase(part.name + ", in a step", part.operators, step.timed_steps);
  return table.rows.empty() ? Section{} : Section{table};
}

Section quality_section(const View& view) {
  Table table{.columns = {{.title = "Quality", .align = Align::left},
                          {.title = "KL divergence"},
                          {.title = "top-1 agreement"},
                          {.title = "against", .align = Align::left}}};
  Section remarks;
  for (const Series& series : view.series) {
    const Run& run = *series.runs[0];
    if (!run.workload || !is_quantized(run.workload->dtype) || run.status != Status::ok) continue;
    if (run.workload->dtype == Dtype::stored) continue;
    if (const auto& quality = run.quality) {
      table.rows.push_back(
          {{.text = "  " + series.title},
           {.text = format_figure(quality->kl_divergence) + " nats"},
           {.text = fmt::format("{:.1f}%", 100 * quality->top1_agreement)},
           {.text =
                fmt::format("{}, over {} {} tokens", name_of(quality->reference), quality->tokens,
                            quality->token_source == "file" ? "given" : "generated")}});
    } else {
      remarks.emplace_back(Paragraph{
          .text = fmt::format("Quality of {}: {}.", series.title, why_missing(run, "quality")),
          .aside = true});
    }
  }
  if (!table.rows.empty()) remarks.insert(remarks.begin(), table);
  return remarks;
}

}  // namespace memprof::render

#include "cli/top/describe.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.hpp"

namespace memprof::top {
namespace {

using render::Align;
using render::Cell;
using render::Paragraph;
using render::Table;
using render::Tone;

std::string or_na(const Text& text) { return text.value_or(not_available); }

std::string percent_text(std::optional<double> value) {
  return format_value(value, Unit::percent, {});
}

std::string gpu_list(const Process& process) {
  std::vector<std::string> indices;
  indices.reserve(process.gpus.size());
  for (const GpuUse& use : process.gpus) {
    indices.push_back(std::to_string(use.index) +
                      (use.instance ? ':' + std::to_string(*use.instance) : ""));
  }
  return indices.empty() ? "-" : joined(indices, ",");
}

/// What marks a size that Windows gave: = if it is matched to the process, and ? if guessed.
std::string host_mark(const Process& process) {
  std::optional<HostMatch> worst;
  for (const GpuUse& use : process.gpus) worst = std::max(worst, use.host_match);
  return !worst ? "" : worst == HostMatch::matched ? "=" : "?";
}

std::string used_of_total(const Readings& readings, Metric used_metric, Metric total_metric,
                          Units units) {
  const std::optional<double> used = readings[used_metric];
  const std::optional<double> total = readings[total_metric];
  std::string text = format_value(used, Unit::bytes, units);
  if (total) text += " of " + format_value(total, Unit::bytes, units);
  if (used && total && *total > 0) text += " (" + percent_text(100 * *used / *total) + ')';
  return text;
}

/// Three readings to a row.
Table reading_table(const Readings& readings, Units units) {
  Table table;
  for (int i = 0; i < 3; ++i) {
    table.columns.insert(table.columns.end(), {{"Reading", Align::left}, {"Value"}});
  }
  using enum Metric;
  constexpr std::array always = {
      gpu_util, memory_activity, sm_active, tensor_active, dram_active, pcie_tx, pcie_rx,
      power,    temperature,     sm_clock,  memory_clock,  encoder,     decoder};
  for (const MetricInfo& info : all_metrics()) {
    const bool shown = readings[info.metric] || std::ranges::count(always, info.metric) > 0;
    if (!shown || info.unit == Unit::bytes || info.metric == dram_rate ||
        info.metric == tensor_rate)
      continue;
    if (table.rows.empty() || table.rows.back().size() == table.columns.size())
      table.rows.emplace_back();
    table.rows.back().push_back({info.label});
    table.rows.back().push_back({format_reading(readings, info.metric, units)});
  }
  return table;
}

Table figure_table(const Process& process, const Inspection& llm, Units units) {
  Table table{
      .columns = {
          {"Memory", Align::left}, {"Size"}, {"Where", Align::left}, {"Evidence", Align::left}}};
  const auto add = [&](const char* what, Count bytes, const char* where, const char* evidence) {
    table.rows.push_back({{what}, {format_bytes(bytes, units)}, {where}, {evidence}});
  };
  add("Whole process", process.gpu_memory_bytes(), "GPU",
      process.is_guessed() ? "guessed" : "measured");
  table.rows[0][1].tone = Tone::strong;
  if (const Count shared = process.shared_memory_bytes()) add("", shared, "shared", "measured");
  constexpr std::array places = {"GPU", "host", "either"};
  for (const Bucket bucket :
       {Bucket::total, Bucket::weights, Bucket::projector, Bucket::kv_cache, Bucket::compute}) {
    const std::size_t rows = table.rows.size();
    for (const Figure& figure : llm.figures) {
      if (figure.bucket != bucket) continue;
      add(table.rows.size() == rows ? label_of(bucket) : "", figure.bytes,
          places[static_cast<std::size_t>(figure.location)], label_of(figure.evidence));
    }
    if (table.rows.size() == rows && bucket != Bucket::total && bucket != Bucket::projector) {
      add(label_of(bucket), {}, "", "");
    }
  }
  if (llm.unexplained_gpu_bytes) {
    add("Context and the rest", llm.unexplained_gpu_bytes, "GPU", "measured less the load log");
  }
  return table;
}

std::string describe_model(const Inspection& llm) {
  std::string evidence = llm.model_evidence.value_or("");
  std::ranges::replace(evidence, '_', ' ');
  if (evidence == "server api") evidence = label_of(Evidence::server_api);
  std::string text = "Model: " + or_na(llm.model) + (evidence.empty() ? "" : " (" + evidence + ')');
  if (llm.architecture) text += ", " + *llm.architecture;
  if (llm.context_tokens) text += ", context " + std::to_string(*llm.context_tokens);
  return text;
}

std::string describe_load(const Inspection& llm) {
  std::vector<std::string> parts;
  if (llm.requests_running)
    parts.push_back(std::to_string(*llm.requests_running) + " requests running");
  if (llm.requests_waiting) parts.push_back(std::to_string(*llm.requests_waiting) + " waiting");
  if (llm.kv_used_pct) parts.push_back("KV pool " + percent_text(llm.kv_used_pct) + " used");
  return parts.empty() ? "" : "Server API: " + joined(parts);
}

/// Text continues a wide table below, and the name should not be what goes there.
Table with_name_second(Table table) {
  std::rotate(table.columns.begin() + 1, table.columns.end() - 1, table.columns.end());
  for (std::vector<Cell>& row : table.rows) std::rotate(row.begin() + 1, row.end() - 1, row.end());
  return table;
}

render::Section heading(const Snapshot& snapshot) {
  render::Section section = {Paragraph{"memprof top: " + describe_origin(snapshot), Tone::strong}};
  if (snapshot.simulated) {
    section.emplace_back(Paragraph{"SIMULATED: no figure here is from hardware.", Tone::warning});
  }
  return section;
}

}  // namespace

std::string describe_origin(const Snapshot& snapshot) {
  std::string text = snapshot.backend;
  if (snapshot.time_unix_s) {
    text += ", " + format_time(*snapshot.time_unix_s).substr(0, 19).replace(10, 1, " ") + " UTC";
  }
  return snapshot.source ? text + ", " + *snapshot.source : text;
}

std::string gpu_title(const Gpu& gpu) {
  return "GPU " + std::to_string(gpu.index) + (gpu.name ? ' ' + *gpu.name : "");
}

Cell health_cell(const Gpu& gpu) {
  if (gpu.stale_reason) return {.text = "STALE", .tone = Tone::bad};
  if (!gpu.health) return {not_available};
  return {.text = *gpu.health,
          .tone = gpu.health == "OK"     ? Tone::good
                  : gpu.health == "CRIT" ? Tone::bad
                                         : Tone::warning};
}

std::string describe_memory(const Gpu& gpu, Units units) {
  return used_of_total(gpu.readings, Metric::memory_used, Metric::memory_total, units);
}

std::vector<std::string> describe_other_memory(const Gpu& gpu, Units units) {
  using enum Metric;
  std::vector<std::string> lines;
  if (gpu.readings[shared_used]) {
    lines.push_back("Shared: " + used_of_total(gpu.readings, shared_used, shared_total, units));
  }
  for (const Instance& instance : gpu.instances) {
    std::string& line = lines.emplace_back(fmt::format(
        "MIG {}{}: VRAM {}", instance.id, instance.profile ? ' ' + *instance.profile : "",
        used_of_total(instance.readings, memory_used, memory_total, units)));
    for (const Metric metric : {graphics_active, sm_active, tensor_active, dram_active}) {
      if (instance.readings[metric])
        line +=
            fmt::format(", {} {}", info_of(metric).label, percent_text(instance.readings[metric]));
    }
  }
  return lines;
}

std::string describe_bottleneck(const Gpu& gpu, Units units) {
  if (!gpu.bottleneck) return "Bottleneck: N/A without activity readings";
  std::vector<std::string> counters;
  for (const std::string& key : gpu.bottleneck->counters) {
    for (const MetricInfo& info : all_metrics()) {
      if (key != info.key) continue;
      counters.push_back(info.label + (' ' + format_reading(gpu.readings, info.metric, units)));
    }
  }
  return (gpu.bottleneck->hint ? "Bottleneck hint: " : "Bottleneck: ") + gpu.bottleneck->summary +
         " (" + joined(counters) + ')';
}

std::string describe_system(const System& system, Units units) {
  return "System: RAM " + format_bytes(system.ram_used_bytes, units) + " of " +
         format_bytes(system.ram_total_bytes, units) + ", CPU " + percent_text(system.cpu_pct);
}

std::string describe_no_processes(const Snapshot& snapshot) {
  return std::ranges::any_of(snapshot.gpus, &Gpu::lists_processes)
             ? "No processes."
             : "Processes: N/A from this source.";
}

const char* label_of(Bucket bucket) {
  constexpr std::array labels = {"Weights", "Projector", "KV cache", "Compute buffers",
                                 "All buffers"};
  return labels[static_cast<std::size_t>(bucket)];
}

const char* label_of(Evidence evidence) {
  constexpr std::array labels = {"load log", "server API", "estimate"};
  return labels[static_cast<std::size_t>(evidence)];
}

Count memory_of(const Process& process, Count on_gpu) {
  const GpuUse* use = on_gpu ? process.use_of(*on_gpu) : nullptr;
  return use != nullptr ? use->memory_bytes : process.gpu_memory_bytes();
}

Count shared_of(const Process& process, Count on_gpu) {
  const GpuUse* use = on_gpu ? process.use_of(*on_gpu) : nullptr;
  return use != nullptr ? use->shared_bytes : process.shared_memory_bytes();
}

std::optional<double> share_of(const Process& process, Count on_gpu) {
  std::optional<double> busiest;
  for (const GpuUse& use : process.gpus) {
    if (!on_gpu || use.index == on_gpu) busiest = std::max(busiest, use.util_pct);
  }
  return busiest;
}

Table process_table(std::span<const Process* const> processes, Count on_gpu, Units units) {
  Table table{.columns = {{"PID"},
                          {"User", Align::left},
                          {"Kind", Align::left},
                          {"Runtime", Align::left},
                          {"GPU"},
                          {"VRAM"},
                          {"Shared"},
                          {"GPU%"},
                          {"RAM"},
                          {"CPU%"},
                          {"Job"},
                          {"Name", Align::left}}};
  const auto bare = [](std::optional<double> value) {
    return Cell{format_value(value, Unit::count, {})};
  };
  for (const Process* process : processes) {
    table.rows.push_back(
        {{(process->match == Match::guessed ? "?" : "") + std::to_string(process->pid)},
         {or_na(process->user)},
         {spelled(process->kind)},
         {or_na(process->runtime)},
         {gpu_list(*process)},
         {host_mark(*process) + format_bytes(memory_of(*process, on_gpu), units)},
         {format_bytes(shared_of(*process, on_gpu), units)},
         bare(share_of(*process, on_gpu)),
         {format_bytes(process->ram_bytes, units)},
         bare(process->cpu_pct),
         {process->slurm_job.value_or("-")},
         {or_na(process->name)}});
  }
  const auto drop_unless = [&](std::string_view title, auto has) {
    if (std::ranges::any_of(processes, has)) return;
    const auto place =
        std::ranges::find(table.columns, title, &render::Column::title) - table.columns.begin();
    table.columns.erase(table.columns.begin() + place);
    for (std::vector<Cell>& row : table.rows) row.erase(row.begin() + place);
  };
  drop_unless("Job", [](const Process* p) { return p->slurm_job.has_value(); });
  drop_unless("Shared", [](const Process* p) { return p->shared_memory_bytes().has_value(); });
  return table;
}

render::Section describe_gpu(const Gpu& gpu, Units units) {
  const Cell health = health_cell(gpu);
  const Text why = gpu.stale_reason ? gpu.stale_reason : gpu.health_reason;
  render::Section section = {
      Paragraph{gpu_title(gpu), Tone::strong},
      Paragraph{"Health: " + health.text + (why ? " (" + *why + ')' : ""), health.tone}};
  if (gpu.stale_reason) return section;
  section.emplace_back(Paragraph{"VRAM: " + describe_memory(gpu, units)});
  if (gpu.memory_bytes_by_kind) {
    std::vector<std::string> parts;
    for (const auto& [kind, bytes] : *gpu.memory_bytes_by_kind) {
      parts.push_back(kind + ' ' + format_size(bytes, units));
    }
    section.emplace_back(render::remark(joined(parts)));
  }
  for (const std::string& line : describe_other_memory(gpu, units))
    section.emplace_back(Paragraph{line});
  section.emplace_back(Paragraph{"Workload: " + or_na(gpu.workload_class)});
  section.emplace_back(Paragraph{describe_bottleneck(gpu, units)});
  for (const std::string& suggestion : gpu.bottleneck.value_or(Bottleneck()).suggestions) {
    section.emplace_back(render::remark(suggestion));
  }
  if (const std::string rates = describe_rates(gpu); !rates.empty())
    section.emplace_back(Paragraph{rates});
  section.emplace_back(reading_table(gpu.readings, units));
  return section;
}

std::string describe_rates(const Gpu& gpu) {
  std::vector<std::string> parts;
  if (gpu.readings[Metric::dram_rate]) {
    parts.push_back("DRAM " + format_reading(gpu.readings, Metric::dram_rate, {}));
  }
  if (gpu.readings[Metric::tensor_rate]) {
    parts.push_back("Tensor " + format_reading(gpu.readings, Metric::tensor_rate, {}) + " as FP16");
  }
  return parts.empty() ? "" : "Counters x rated peaks: " + joined(parts);
}

render::Document describe_process(const Process& process, Units units) {
  render::Section head = {
      Paragraph{"Process " + std::to_string(process.pid) + ' ' + process.name.value_or(""),
                Tone::strong},
      Paragraph{"User " + or_na(process.user) + ", runtime " + or_na(process.runtime) + ", RAM " +
                format_bytes(process.ram_bytes, units) + ", CPU " + percent_text(process.cpu_pct) +
                (process.gpus.empty() ? "" : ", on GPU " + gpu_list(process)) +
                (process.slurm_job ? ", Slurm job " + *process.slurm_job : "")}};
  if (process.match == Match::guessed) {
    head.emplace_back(Paragraph{
        "Its VRAM is that of the one pid which the driver lists and this container lacks: a guess.",
        Tone::warning});
  }
  if (const std::string mark = host_mark(process); mark == "=") {
    head.emplace_back(
        Paragraph{"Its VRAM is what Windows counts for all of WSL, where it alone is on its GPU."});
  } else if (mark == "?") {
    head.emplace_back(Paragraph{
        "Its VRAM is a guess at its part of what Windows counts for all of WSL.", Tone::warning});
  }
  if (process.libraries.size() > 1)
    head.emplace_back(Paragraph{"Libraries: " + joined(process.libraries)});
  const render::Section command = {Paragraph{"Command: " + or_na(process.command)}};
  if (!process.llm) {
    head.emplace_back(Paragraph{"VRAM: " + format_bytes(process.gpu_memory_bytes(), units)});
    if (const Count shared = process.shared_memory_bytes())
      head.emplace_back(Paragraph{"Shared system memory: " + format_size(*shared, units)});
    head.emplace_back(Paragraph{"No model was found in this process."});
    return {head, command};
  }
  const Inspection& llm = *process.llm;
  head.emplace_back(Paragraph{describe_model(llm)});
  if (const std::string load = describe_load(llm); !load.empty())
    head.emplace_back(Paragraph{load});
  render::Section figures = {figure_table(process, llm, units)};
  for (const Figure& figure : llm.figures) {
    if (figure.evidence != Evidence::estimate) continue;
    figures.emplace_back(
        render::remark(label_of(figure.bucket) + (" estimate: " + figure.basis + '.')));
  }
  for (const std::string& note : llm.notes) figures.emplace_back(render::remark(note));
  return {head, figures, command};
}

render::Document describe_snapshot(const Snapshot& snapshot, bool processes_only, Units units) {
  render::Document document = {heading(snapshot)};
  if (snapshot.system)
    document[0].emplace_back(Paragraph{describe_system(*snapshot.system, units)});
  std::vector<const Process*> processes;
  processes.reserve(snapshot.processes.size());
  for (const Process& process : snapshot.processes) processes.push_back(&process);
  std::ranges::stable_sort(processes, std::greater(), &Process::gpu_memory_bytes);
  if (!processes_only) {
    for (const Gpu& gpu : snapshot.gpus) document.push_back(describe_gpu(gpu, units));
    document.push_back(
        {processes.empty() ? render::Block(Paragraph{describe_no_processes(snapshot)})
                           : render::Block(with_name_second(process_table(processes, {}, units)))});
    if (std::ranges::any_of(processes, [](const Process* p) { return !host_mark(*p).empty(); }))
      document.back().emplace_back(render::remark(host_marks_key));
  }
  for (const Process* process : processes) {
    if (!processes_only && !process->llm) continue;
    const render::Document details = describe_process(*process, units);
    document.insert(document.end(), details.begin(), details.end());
  }
  return document;
}

render::Document describe_devices(const Snapshot& snapshot, Units units) {
  Table table{.columns = {{"GPU"}, {"Name", Align::left}, {"VRAM"}, {"UUID", Align::left}}};
  for (const Gpu& gpu : snapshot.gpus) {
    table.rows.push_back(
        {{std::to_string(gpu.index)},
         {or_na(gpu.name)},
         {gpu.stale_reason ? "STALE" : format_reading(gpu.readings, Metric::memory_total, units)},
         {or_na(gpu.uuid ? gpu.uuid : gpu.pci_address)}});
    if (!gpu.uuid && gpu.pci_address) table.columns.back().title = "UUID or PCI address";
    for (const Instance& instance : gpu.instances) {
      table.rows.push_back({{fmt::format("{}:{}", gpu.index, instance.id)},
                            {"  MIG " + instance.profile.value_or("instance")},
                            {format_reading(instance.readings, Metric::memory_total, units)},
                            {or_na(instance.uuid)}});
    }
  }
  return {heading(snapshot), {table}};
}

}  // namespace memprof::top

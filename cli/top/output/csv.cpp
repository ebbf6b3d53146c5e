#include "cli/top/output/csv.hpp"

#include <fmt/format.h>

#include "cli/render/formats/markup.hpp"

namespace memprof::top {
namespace {

/// Names and cells side by side, so that the header and the rows cannot drift apart.
struct Row {
  std::vector<std::string> names;
  std::vector<std::string> cells;

  void raw(std::string name, std::string cell) {
    names.push_back(std::move(name));
    cells.push_back(std::move(cell));
  }
  void flag(const char* name, bool value) { raw(name, value ? "true" : "false"); }
  template <class T>
  void number(std::string name, std::optional<T> value) {
    raw(std::move(name), value ? fmt::format("{}", *value) : "");
  }
  void text(const char* name, const Text& value) { raw(name, value.value_or("")); }
};

Row start_row(const Snapshot& snapshot) {
  Row row;
  row.raw("timestamp", snapshot.time_unix_s ? format_time(*snapshot.time_unix_s) : "");
  row.flag("simulated", snapshot.simulated);
  return row;
}

Row gpu_row(const Snapshot& snapshot, const Gpu& gpu) {
  Row row = start_row(snapshot);
  row.number("index", Count(gpu.index));
  row.text("name", gpu.name);
  row.text("uuid", gpu.uuid);
  row.flag("stale", gpu.stale_reason.has_value());
  row.text("health", gpu.health);
  row.text("workload_class", gpu.workload_class);
  row.text("bottleneck", gpu.bottleneck ? Text(gpu.bottleneck->kind) : Text());
  row.raw("bottleneck_is_hint", !gpu.bottleneck ? "" : gpu.bottleneck->hint ? "true" : "false");
  for (const MetricInfo& info : all_metrics()) {
    row.number(info.key, gpu.readings[info.metric]);
    // Here, so that a new metric still goes last.
    if (info.metric != Metric::shared_total) continue;
    row.text("vendor", gpu.vendor);
    row.text("pci_address", gpu.pci_address);
  }
  return row;
}

Row process_row(const Snapshot& snapshot, const Process& process) {
  Row row = start_row(snapshot);
  row.number("pid", Count(process.pid));
  row.text("pid_match", spelled(process.match));
  row.text("name", process.name);
  row.text("user", process.user);
  row.text("kind", spelled(process.kind));
  row.text("runtime", process.runtime);
  row.text("slurm_job", process.slurm_job);
  row.number("gpu_memory_bytes", process.gpu_memory_bytes());
  row.number("ram_bytes", process.ram_bytes);
  row.number("cpu_pct", process.cpu_pct);
  const Inspection llm = process.llm.value_or(Inspection());
  row.text("model", llm.model);
  row.number("context_tokens", llm.context_tokens);
  for (const Evidence evidence : {Evidence::load_log, Evidence::server_api, Evidence::estimate}) {
    for (const Bucket bucket :
         {Bucket::weights, Bucket::projector, Bucket::kv_cache, Bucket::compute, Bucket::total}) {
      Count sum;
      for (const Figure& figure : llm.figures) {
        if (figure.bucket == bucket && figure.evidence == evidence)
          sum = sum.value_or(0) + figure.bytes;
      }
      row.number(fmt::format("{}_{}_bytes", spelled(evidence), spelled(bucket)), sum);
    }
  }
  row.number("shared_memory_bytes", process.shared_memory_bytes());
  row.flag("size_is_guessed", process.is_guessed());
  return row;
}

}  // namespace

std::string csv_header(CsvRows kind) {
  return render::csv_row((kind == CsvRows::gpus ? gpu_row({}, {}) : process_row({}, {})).names);
}

std::string csv_rows(const Snapshot& snapshot, CsvRows kind) {
  std::string text;
  if (kind == CsvRows::gpus) {
    for (const Gpu& gpu : snapshot.gpus) text += render::csv_row(gpu_row(snapshot, gpu).cells);
    return text;
  }
  for (const Process& process : snapshot.processes) {
    text += render::csv_row(process_row(snapshot, process).cells);
  }
  return text;
}

}  // namespace memprof::top

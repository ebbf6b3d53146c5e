#include "cli/top/output/snapshot_json.hpp"

#include "base/json_fields.hpp"

namespace memprof::top {
namespace {

/// A field that is worked out from others: written, and never read.
template <class Fields, class T>
void derived(Fields& f, const char* key, const T& value) {
  if constexpr (!Fields::reading) f.always(key, value);
}

void describe_readings(FieldWriter& f, const Readings& readings, bool of_instance = false) {
  for (const MetricInfo& info : all_metrics()) {
    if (of_instance && !is_of_instance(info.metric)) continue;
    const std::optional<double> value = readings[info.metric];
    if (value && *value == std::floor(*value)) {
      f.always(info.key, static_cast<std::int64_t>(*value));
    } else {
      f.always(info.key, value);
    }
  }
}

void describe_readings(const FieldReader& f, Readings& readings, bool of_instance = false) {
  for (const MetricInfo& info : all_metrics()) {
    if (of_instance && !is_of_instance(info.metric)) continue;
    std::optional<double> value;
    f.always(info.key, value);
    if (!readings.set(info.metric, value)) {
      throw InputError(fmt::format("{} cannot be {}", f.path_of(info.key), value.value_or(0)));
    }
  }
}

void check_size(Count bytes, std::int64_t pid) {
  if (bytes && (*bytes < 0 || *bytes > largest_size_bytes)) {
    throw InputError(fmt::format("process {} cannot hold {} bytes", pid, *bytes));
  }
}

void check(const Snapshot& snapshot) {
  if (const double time = snapshot.time_unix_s.value_or(0); time < 0 || time > 1e11) {
    throw InputError(fmt::format("time_unix_s cannot be {}; it is in seconds", time));
  }
  std::int64_t previous = -1;
  for (const Gpu& gpu : snapshot.gpus) {
    if (gpu.index <= previous || gpu.index > largest_gpu_index) {
      throw InputError(fmt::format("GPU index {} is repeated or out of range", gpu.index));
    }
    previous = gpu.index;
  }
  for (const Process& process : snapshot.processes) {
    check_size(process.ram_bytes, process.pid);
    for (const GpuUse& use : process.gpus) {
      check_size(use.memory_bytes, process.pid);
      check_size(use.shared_bytes, process.pid);
    }
    const Inspection llm = process.llm.value_or(Inspection());
    for (const Figure& figure : llm.figures) check_size(figure.bytes, process.pid);
  }
}

}  // namespace

void describe(auto& f, Figure& figure) {
  f.required("bucket", figure.bucket);
  f.required("evidence", figure.evidence);
  f.required("location", figure.location);
  f.required("bytes", figure.bytes);
  f.always("basis", figure.basis);
}

void describe(auto& f, Inspection& llm) {
  f.always("server", llm.server);
  f.always("model", llm.model);
  f.always("model_evidence", llm.model_evidence);
  f.always("architecture", llm.architecture);
  f.always("context_tokens", llm.context_tokens);
  f.always("figures", llm.figures);
  f.always("unexplained_gpu_bytes", llm.unexplained_gpu_bytes);
  f.always("requests_running", llm.requests_running);
  f.always("requests_waiting", llm.requests_waiting);
  f.always("kv_used_pct", llm.kv_used_pct);
  f.always("notes", llm.notes);
}

void describe(auto& f, GpuUse& use) {
  f.required("index", use.index);
  f.always("memory_bytes", use.memory_bytes);
  f.always("util_pct", use.util_pct);
  f.always("shared_memory_bytes", use.shared_bytes);
  f.always("mig_instance", use.instance);
  f.always("host_match", use.host_match);
}

void describe(auto& f, Process& process) {
  f.required("pid", process.pid);
  f.always("start_time_unix_s", process.start_time_unix_s);
  f.always("pid_match", process.match);
  f.always("name", process.name);
  f.always("command", process.command);
  f.always("user", process.user);
  f.always("kind", process.kind);
  f.always("runtime", process.runtime);
  f.always("slurm_job", process.slurm_job);
  derived(f, "gpu_memory_bytes", process.gpu_memory_bytes());
  f.always("gpus", process.gpus);
  f.always("ram_bytes", process.ram_bytes);
  f.always("cpu_pct", process.cpu_pct);
  f.always("llm", process.llm);
  f.always("libraries", process.libraries);
  derived(f, "shared_memory_bytes", process.shared_memory_bytes());
}

void describe(auto& f, Bottleneck& bottleneck) {
  f.always("kind", bottleneck.kind);
  f.always("summary", bottleneck.summary);
  f.always("hint", bottleneck.hint);
  f.always("counters", bottleneck.counters);
  f.always("suggestions", bottleneck.suggestions);
}

void describe(auto& f, Instance& instance) {
  f.required("id", instance.id);
  f.always("profile", instance.profile);
  f.always("uuid", instance.uuid);
  describe_readings(f, instance.readings, /*of_instance=*/true);
}

void describe(auto& f, Gpu& gpu) {
  f.required("index", gpu.index);
  f.always("name", gpu.name);
  f.always("uuid", gpu.uuid);
  derived(f, "stale", gpu.stale_reason.has_value());
  f.always("stale_reason", gpu.stale_reason);
  describe_readings(f, gpu.readings);
  f.always("throttled_by", gpu.throttled_by);
  f.always("lists_processes", gpu.lists_processes);
  derived(f, "memory_bytes_by_kind", gpu.memory_bytes_by_kind);
  derived(f, "health", gpu.health);
  derived(f, "health_reason", gpu.health_reason);
  derived(f, "workload_class", gpu.workload_class);
  derived(f, "bottleneck", gpu.bottleneck);
  f.always("vendor", gpu.vendor);
  f.always("pci_address", gpu.pci_address);
  f.always("driver_health", gpu.driver_health);
  f.always("mig_instances", gpu.instances);
}

void describe(auto& f, System& system) {
  f.always("ram_used_bytes", system.ram_used_bytes);
  f.always("ram_total_bytes", system.ram_total_bytes);
  f.always("cpu_pct", system.cpu_pct);
}

void describe(auto& f, Snapshot& snapshot) {
  derived(f, "format", std::string(snapshot_format));
  derived(f, "version", snapshot_version);
  f.always("time_unix_s", snapshot.time_unix_s);
  f.always("backend", snapshot.backend);
  f.always("source", snapshot.source);
  f.always("simulated", snapshot.simulated);
  f.required("gpus", snapshot.gpus);
  f.always("processes", snapshot.processes);
  f.always("system", snapshot.system);
  f.always("warnings", snapshot.warnings);
}

std::string to_json_line(const Snapshot& snapshot) {
  return compact_json(to_json_value(snapshot)) + '\n';
}

std::string to_readable_json(const Snapshot& snapshot) {
  return readable_json(to_json_value(snapshot));
}

bool is_snapshot(const Json& json) {
  const auto format = json.find("format");
  return format != json.end() && *format == snapshot_format;
}

Snapshot read_snapshot(const Json& json) {
  if (!is_snapshot(json)) {
    throw InputError(fmt::format("it is JSON, but its format is not \"{}\"", snapshot_format));
  }
  std::int64_t version = 0;
  const std::string root;
  FieldReader{.object = json, .path = root}.required("version", version);
  if (version < 1 || version > snapshot_version) {
    throw InputError(
        fmt::format("it is a snapshot of version {}, and this memprof reads version {}", version,
                    snapshot_version));
  }
  auto snapshot = from_json_value<Snapshot>(json);
  std::ranges::sort(snapshot.gpus, {}, &Gpu::index);
  check(snapshot);
  return snapshot;
}

Snapshot parse_snapshot(std::string_view text) { return read_snapshot(parse_json(text)); }

}  // namespace memprof::top

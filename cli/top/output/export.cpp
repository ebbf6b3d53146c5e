#include "cli/top/output/export.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.hpp"
#include "cli/top/describe.hpp"

namespace memprof::top {
namespace {

struct BaseUnit {
  /// How the metric's key ends, and how its name in the export does.
  std::string_view ours;
  const char* theirs;
  double divisor = 1;
  double factor = 1;
};

constexpr auto base_units = std::to_array<BaseUnit>({
    {"_pct", "_ratio", 100},
    {"_per_s", "_per_second"},
    {"_w", "_watts"},
    {"_j", "_joules_total"},
    {"_c", "_celsius"},
    {"_mhz", "_hertz", 1, 1e6},
    {"_replays", "_replays_total"},
    {"", ""},
});

std::string escaped(std::string_view text) {
  std::vector<std::string> lines;
  for (const std::string& line : split_at(text, '\n')) {
    std::string& out = lines.emplace_back();
    for (const char c : printable(line))
      out += c == '"' || c == '\\' ? std::string{'\\', c} : std::string{c};
  }
  return joined(lines, "\\n");
}

/// As they stand between the braces.
struct Labels {
  std::string text;

  /// An unset value adds nothing.
  Labels with(const char* name, const Text& value) const {
    if (!value) return *this;
    return {fmt::format("{}{}{}=\"{}\"", text, text.empty() ? "" : ",", name, escaped(*value))};
  }
  Labels with_number(const char* name, Count value) const {
    return value ? with(name, std::to_string(*value)) : *this;
  }
};

/// Keeps each metric's series together, and each series once, as the format demands.
class Families {
 public:
  template <class T>
  void add(const std::string& name, std::string_view help, const Labels& labels,
           std::optional<T> value) {
    if (!value) return;
    Family& family = families_["memprof_" + name];
    if (family.help.empty()) family.help = help;
    family.series[labels.text] = static_cast<double>(*value);
  }
  void add_flag(const std::string& name, std::string_view help, const Labels& labels, bool on) {
    add(name, help, labels, Count(on ? 1 : 0));
  }

  std::string text() const {
    std::string all;
    for (const auto& [name, family] : families_) {
      all += fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name, family.help,
                         name.ends_with("_total") ? "counter" : "gauge");
      for (const auto& [labels, value] : family.series)
        all += fmt::format("{}{} {:.15g}\n", name, labels.empty() ? "" : '{' + labels + '}', value);
    }
    return all;
  }

 private:
  struct Family {
    std::string help;
    std::map<std::string, double> series;
  };
  std::map<std::string, Family> families_;
};

std::optional<double> ratio_of(std::optional<double> percentage) {
  return percentage ? std::optional(*percentage / 100) : std::nullopt;
}

void export_readings(Families& out, const char* prefix, const Labels& labels, const Readings& r) {
  for (const MetricInfo& info : all_metrics()) {
    const std::optional<double> value = r[info.metric];
    if (!value) continue;
    std::string_view key = info.key;
    const BaseUnit& unit = *std::ranges::find_if(
        base_units, [&](const BaseUnit& row) { return key.ends_with(row.ours); });
    key.remove_suffix(unit.ours.size());
    if (key.starts_with("gpu_")) key.remove_prefix(4);
    out.add(fmt::format("{}_{}{}", prefix, key, unit.theirs),
            fmt::format("{}.{}{}", info.label, info.meaning != nullptr ? " " : "",
                        info.meaning != nullptr ? info.meaning : ""),
            labels, std::optional(*value * unit.factor / unit.divisor));
  }
}

void export_gpu(Families& out, const Gpu& gpu) {
  const Labels labels = Labels()
                            .with_number("gpu", gpu.index)
                            .with("vendor", gpu.vendor)
                            .with("name", gpu.name)
                            .with("uuid", gpu.uuid);
  out.add_flag("gpu_stale", "1 while the source gives no readings for this GPU.", labels,
               gpu.stale_reason.has_value());
  export_readings(out, "gpu", labels, gpu.readings);
  for (const char* state : {"OK", "HOT", "WARN", "CRIT"}) {
    if (gpu.health)
      out.add_flag("gpu_health", "1 for the state that it is in.", labels.with("state", state),
                   gpu.health == state);
  }
  for (const char* cause : {"power", "heat", "hardware"}) {
    if (!gpu.throttled_by) break;
    out.add_flag("gpu_throttled", "1 while this cause holds its clocks down.",
                 labels.with("cause", cause), std::ranges::count(*gpu.throttled_by, cause) > 0);
  }
  for (const Instance& instance : gpu.instances) {
    export_readings(
        out, "mig",
        labels.with_number("mig_instance", instance.id).with("profile", instance.profile),
        instance.readings);
  }
}

/// Figures of different evidence describe the same bytes, and a query would add them up. So each
/// bucket has only its best evidence.
void export_llm(Families& out, const Labels& process, const Inspection& llm) {
  const Labels labels = process.with("server", llm.server).with("model", llm.model);
  std::map<Bucket, std::map<Evidence, std::map<Location, double>>> sizes;
  for (const Figure& figure : llm.figures)
    sizes[figure.bucket][figure.evidence][figure.location] += static_cast<double>(figure.bytes);
  for (const auto& [bucket, by_evidence] : sizes) {
    const auto& [evidence, places] = *by_evidence.begin();
    for (const auto& [location, size] : places) {
      out.add(fmt::format("llm_{}_bytes", spelled(bucket)),
              fmt::format("{}, from the best evidence that there is.", label_of(bucket)),
              labels.with("evidence", spelled(evidence)).with("location", spelled(location)),
              std::optional(size));
    }
  }
  out.add("llm_context_tokens", "The context's length.", labels, llm.context_tokens);
  out.add("llm_requests_running", "Requests that the server works on.", labels,
          llm.requests_running);
  out.add("llm_requests_waiting", "Requests in the server's queue.", labels, llm.requests_waiting);
  out.add("llm_kv_used_ratio", "Share of the KV pool in use.", labels, ratio_of(llm.kv_used_pct));
}

void export_process(Families& out, const Process& process) {
  const Labels labels = Labels()
                            .with_number("pid", process.pid)
                            .with("name", process.name)
                            .with("user", process.user)
                            .with("kind", spelled(process.kind))
                            .with("runtime", process.runtime)
                            .with("slurm_job", process.slurm_job);
  for (const GpuUse& use : process.gpus) {
    const Labels on = labels.with_number("gpu", use.index)
                          .with_number("mig_instance", use.instance)
                          .with("guessed", process.is_guessed() ? Text("true") : Text());
    out.add("process_gpu_memory_bytes", "VRAM that the process holds.", on, use.memory_bytes);
    out.add("process_gpu_shared_memory_bytes", "System memory that it has mapped for the GPU.", on,
            use.shared_bytes);
    out.add("process_gpu_util_ratio", "Share of time in which the GPU worked for it.", on,
            ratio_of(use.util_pct));
  }
  out.add("process_ram_bytes", "Its resident memory.", labels, process.ram_bytes);
  out.add("process_cpu_ratio", "Its CPU use, where 1 is one core.", labels,
          ratio_of(process.cpu_pct));
  if (process.llm) export_llm(out, labels, *process.llm);
}

}  // namespace

std::string to_exposition(const Snapshot& snapshot) {
  Families out;
  out.add_flag("source_info", "Where the readings come from.",
               Labels()
                   .with("backend", snapshot.backend)
                   .with("simulated", snapshot.simulated ? "true" : "false"),
               true);
  out.add("sample_timestamp_seconds", "When they were taken.", {}, snapshot.time_unix_s);
  out.add("sample_warnings", "How many warnings memprof has about them.", {},
          Count(std::ssize(snapshot.warnings)));
  for (const Gpu& gpu : snapshot.gpus) export_gpu(out, gpu);
  for (const Process& process : snapshot.processes) export_process(out, process);
  return out.text();
}

}  // namespace memprof::top

// What was run and how, and what to beware of.
#include <fmt/format.h>

#include <algorithm>

#include "cli/render/sections/sections.hpp"
#include "models/runtimes/options.hpp"
#include "profile/names.hpp"
#include "profile/runs.hpp"

namespace memprof::render {
namespace {

std::string subject_of(const View& view) {
  const auto& model = view.profile.model;
  if (!model) return view.series[0].title;
  if (model->parameters <= 0) return model->name;
  const auto parameters = static_cast<double>(model->parameters);
  if (parameters < 1e6) return fmt::format("{} ({} parameters)", model->name, model->parameters);
  const bool billions = parameters >= 999.5e6;
  return fmt::format("{} ({} {} parameters)", model->name,
                     format_figure(parameters / (billions ? 1e9 : 1e6)), billions ? "B" : "M");
}

std::string method_of(const View& view) {
  bool measured = false;
  bool estimated = false;
  for (const Series& series : view.series) {
    for (const Run* run : series.runs) {
      for (const PhaseResult& phase : run->phases) {
        if (phase.time) (phase.time->source == TimeSource::measured ? measured : estimated) = true;
      }
    }
  }
  const bool is_virtual = view.first.device.kind == DeviceKind::virtual_gpu;
  std::string text = is_virtual ? "Bytes: PyTorch's allocator on a virtual card."
                                : "Bytes: measured in PyTorch's allocator.";
  if (is_plain_cuda(view.profile))
    text = is_virtual ? "Bytes: what the program asked of a virtual card."
                      : "Bytes: CUDA's own calls, from CUPTI.";
  if (is_by_rule(view.first)) text = "Bytes: by rule, with nothing run.";
  if (view.first.engine && view.first.engine->name == library_engine)
    text = "Bytes: llama.cpp's own, with nothing run; scratch by rule.";
  if (view.first.placement && has_installed_engine(view.first))
    text = "Bytes: what your llama-server asked of a virtual card.";
  if (estimated) text += " Times: estimated.";
  if (measured) text += is_virtual ? " Times: of the host alone." : " Times: measured.";
  return text;
}

std::string assumptions_of(const View& view, const Workload& workload) {
  std::vector<std::string> parts = render::assumptions_of(workload.options);
  if (!view.several_batches) parts.push_back(fmt::format("batch {}", workload.batch));
  // Rules may generate nothing.
  if (workload.new_tokens == 0) return "Assumes " + joined(parts) + ".";
  parts.push_back(
      fmt::format("{} new token{}", workload.new_tokens, workload.new_tokens == 1 ? "" : "s"));
  if (view.profile.model && !runtime_of(workload.options).follows_rules)
    parts.push_back(name_of(view.profile.model->weights) + " weights");
  return "Assumes " + joined(parts) + ".";
}

/// The runs for which `holds`, in a few words; empty when that is all of them.
template <class Predicate>
std::string runs_where(const View& view, Predicate holds) {
  std::vector<std::string> parts;
  bool everywhere = true;
  for (const Series& series : view.series) {
    std::vector<std::string> names;
    for (const Run* run : series.runs) {
      if (!holds(*run)) continue;
      const Workload workload = run->workload.value_or(Workload{});
      names.push_back((view.several_batches ? fmt::format("{}x", workload.batch) : "") +
                      format_count(workload.context));
    }
    const bool all = names.size() == series.runs.size();
    everywhere = everywhere && all;
    if (!names.empty()) parts.push_back(all ? series.title : series.title + " at " + joined(names));
  }
  return everywhere ? "" : " (" + joined(parts, "; ") + ")";
}

std::string first_few(std::span<const std::string> names) {
  constexpr std::size_t shown = 3;
  return joined(names.first(std::min(shown, names.size()))) + (names.size() > shown ? ", ..." : "");
}

}  // namespace

std::vector<std::string> assumptions_of(const RunnerOptions& options) {
  std::vector<std::string> parts = unusual_options(options);
  parts.insert(parts.begin(), runtime_of(options).description);
  return parts;
}

std::string place_of(const View& view) {
  const Device& device = view.first.device;
  std::string place = device.name;
  if (device.kind == DeviceKind::virtual_gpu) place = "a VIRTUAL " + place;
  if (device.kind == DeviceKind::cpu) place = "the CPU (" + place + ")";
  if (!device.capacity_bytes) return place;
  return fmt::format("{}, {} {}", place, view.size(*device.capacity_bytes),
                     device.kind == DeviceKind::cpu ? "of RAM available" : "usable");
}

std::string title_of(const View& view) { return subject_of(view) + " on " + place_of(view); }

Section notes_section(const std::vector<std::string>& notes) {
  Section section;
  for (const std::string& note : notes) section.emplace_back(Paragraph{.text = note});
  return section;
}

Section basis_section(const View& view) {
  std::vector<std::string> notes;
  for (const Series& series : view.series) {
    for (const Run* run : series.runs)
      notes.insert(notes.end(), run->notes.begin(), run->notes.end());
  }
  if (view.first.workload) notes.push_back(assumptions_of(view, *view.first.workload));
  notes.push_back(method_of(view));
  return notes_section(notes);
}

Section withheld_section(const View& view) {
  if (!view.first.withheld) return {};
  const Withheld& withheld = *view.first.withheld;
  std::vector<std::string> changes;
  if (withheld.files_written > 0)
    changes.push_back(counted(withheld.files_written, "file") + " written");
  if (withheld.paths_removed > 0)
    changes.push_back(counted(withheld.paths_removed, "path") + " deleted or moved");
  std::vector<std::string> lines;
  if (!changes.empty()) {
    lines.push_back(fmt::format(
        "Withheld from your files: {} ({}). --allow-writes PATH lets changes through.{}",
        joined(changes, " and "), first_few(withheld.paths),
        withheld.folder ? " The program's versions are in " + *withheld.folder : ""));
  }
  if (!withheld.destinations.empty()) {
    lines.push_back(fmt::format(
        "Withheld from the network: what it sent to {}. --allow-network lets that through.",
        first_few(withheld.destinations)));
  }
  return notes_section(lines);
}

Section warnings_section(const View& view) {
  const auto messages = [&](const Run& run) {
    const bool has_verdict = std::ranges::count(view.series, &run, &Series::focus) > 0;
    std::vector<std::string> all;
    for (const Finding& finding : run.findings) {
      if (has_code(finding, "too_close")) {
        if (!has_verdict) all.push_back("Too close to call. " + finding.text);
        continue;
      }
      // The report opens with that one, where it has the places.
      if (!has_code(finding, "unanswered_reads") || run.unanswered_reads.empty())
        all.push_back(finding.text);
    }
    if (run.status == Status::failed)
      all.push_back("The run failed: " + run.error.value_or("no reason given"));
    return all;
  };
  std::vector<std::string> seen;
  Section section;
  for (const Series& series : view.series) {
    for (const Run* run : series.runs) {
      for (const std::string& message : messages(*run)) {
        if (std::ranges::count(seen, message) > 0) continue;
        seen.push_back(message);
        const std::string where = runs_where(view, [&](const Run& other) {
          return std::ranges::count(messages(other), message) > 0;
        });
        section.emplace_back(
            Paragraph{.text = fmt::format("WARNING{}: {}", where, message), .tone = Tone::warning});
      }
    }
  }
  return section;
}

}  // namespace memprof::render

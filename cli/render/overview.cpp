// What was run and how, what to beware of, and whether it fits.
#include <fmt/format.h>

#include <algorithm>

#include "cli/render/sections.hpp"
#include "hardware/catalogue.hpp"
#include "models/runtimes/traits.hpp"
#include "profile/findings.hpp"
#include "profile/names.hpp"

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

std::string place_of(const View& view) {
  const Device& device = view.first.device;
  std::string place = device.name;
  if (device.kind == DeviceKind::virtual_gpu) place = "a VIRTUAL " + place;
  if (device.kind == DeviceKind::cpu) place = "the CPU (" + place + ")";
  if (!device.capacity_bytes) return place;
  return fmt::format("{}, {} {}", place, view.size(*device.capacity_bytes),
                     device.kind == DeviceKind::cpu ? "of RAM available" : "usable");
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
  if (is_virtual && view.profile.producer == Producer::exec && !view.profile.environment.libtorch)
    text = "Bytes: what the program asked of a virtual card.";
  if (view.first.engine && view.first.engine->name == "rules")
    text = "Bytes: by rule, with nothing run.";
  if (estimated) text += " Times: estimated.";
  if (measured) text += is_virtual ? " Times: of the host alone." : " Times: measured.";
  return text;
}

std::string assumptions_of(const View& view, const Workload& workload) {
  std::vector<std::string> parts = render::assumptions_of(workload.options);
  if (!view.several_batches) parts.push_back(fmt::format("batch {}", workload.batch));
  // A GGUF model's rules generate nothing.
  if (workload.new_tokens == 0) return "Assumes " + joined(parts) + ".";
  parts.push_back(
      fmt::format("{} new token{}", workload.new_tokens, workload.new_tokens == 1 ? "" : "s"));
  if (view.profile.model && !sizes_pool(workload.options))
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

std::string shortfall(const View& view, const Run& run) {
  const auto& headroom = run.memory.headroom_bytes;
  if (!run.out_of_memory || !run.out_of_memory->rerun_uncapped || !headroom) return "";
  if (*headroom < 0) return fmt::format(", by at least {}", view.size(-*headroom));
  return ", through fragmentation";
}

/// What a verdict holds for, as ", in Transformers 5.27".
std::string runtime_of(const View& view, const Run& run) {
  if (run.workload) return ", in " + runtime_name(run.workload->options);
  std::vector<std::string> parts;
  if (run.engine && run.engine->name == "transformers")
    parts.push_back("Transformers " + run.engine->version);
  if (run.engine && run.engine->name == "vllm") parts.push_back("vLLM " + run.engine->version);
  if (const auto& version = view.profile.environment.libtorch)
    parts.push_back("PyTorch " + *version);
  return parts.empty() ? "" : ", in " + joined(parts, " on ");
}

Paragraph search_answer(const SearchResult& search) {
  const auto& [name, value, too_large, tried] = search;
  if (!value)
    return {.text = fmt::format("NOTHING FITS: not even {}={}.", name, too_large.value_or(0)),
            .tone = Tone::bad};
  std::string text = fmt::format("LARGEST THAT FITS: {}={}", name, *value);
  if (!too_large) {
    text += ", the end of the range";
  } else {
    text += fmt::format("{}; {} does not", *too_large > *value + 1 ? " or more" : "", *too_large);
  }
  return {.text = fmt::format("{} ({}).", text, counted(std::ssize(tried), "run")),
          .tone = Tone::good};
}

void add_failure(const View& view, const Series& series, const std::string& where,
                 Section& section) {
  const Run& run = *series.focus;
  section.emplace_back(Paragraph{.text = fmt::format("DOES NOT FIT: {}{}{}", where,
                                                     shortfall(view, run), runtime_of(view, run)),
                                 .tone = Tone::bad});
  std::string text = run.error.value_or("out of memory") + ".";
  if (const auto& failure = run.out_of_memory) {
    text =
        fmt::format("Out of memory{}{}, on a request of {}.", failure->phase.empty() ? "" : " in ",
                    failure->phase, view.size(failure->request_bytes));
    if (failure->rerun_uncapped && failure->cause == Shortage::fragmentation) {
      text += fmt::format(" Its tensors would leave {} spare.",
                          view.size(run.memory.headroom_bytes.value_or(0)));
      if (view.profile.recommendations.empty() && run.workload &&
          run.workload->options.allocator != Allocator::expandable) {
        text += " Try --allocator expandable.";
      }
    }
    if (!run.memory.peak_bytes && run.workload)
      text += " No split: " + why_missing(run, "peak_bytes") + ".";
  }
  const Run* largest = nullptr;
  for (const Run* other : series.runs) {
    if (other->status == Status::ok && (largest == nullptr || demand(other) > demand(largest)))
      largest = other;
  }
  if (largest != nullptr && largest->workload)
    text += " It fits at " + view.workload_name(*largest->workload) + ".";
  section.emplace_back(remark(text));
}

}  // namespace

std::vector<std::string> assumptions_of(const RunnerOptions& options) {
  std::vector<std::string> parts = unusual_options(options);
  // Such a runtime has a cache of its own, which is neither of the decoder's.
  if (traits_of({.runtime = options.runtime}).follows_rules) std::erase(parts, "static cache");
  parts.insert(parts.begin(), runtime_description(options));
  return parts;
}

Section heading_section(const View& view) {
  Section section = {
      Paragraph{.text = subject_of(view) + " on " + place_of(view), .tone = Tone::strong}};
  if (view.opens_report) {
    for (const std::string& note : view.profile.notes)
      section.emplace_back(Paragraph{.text = note});
  }
  for (const std::string& note : view.first.notes) section.emplace_back(Paragraph{.text = note});
  section.emplace_back(Paragraph{.text = method_of(view)});
  if (view.first.workload) {
    section.emplace_back(Paragraph{.text = assumptions_of(view, *view.first.workload)});
  }
  return section;
}

Section warnings_section(const View& view) {
  const auto messages = [](const Run& run) {
    std::vector<std::string> all;
    for (const Finding& finding : findings_of(run)) {
      // The report opens with that one, where it has the places.
      if (finding.code != codes::unanswered_reads || run.unanswered_reads.empty())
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

Section verdict_section(const View& view) {
  Section section;
  if (view.profile.search && view.opens_report)
    section.emplace_back(search_answer(*view.profile.search));
  for (const Series* series : view.focused()) {
    const Run& run = *series->focus;
    const std::string where =
        series->title + (view.focus_name.empty() ? "" : " at " + view.focus_name);
    if (run.status == Status::out_of_memory) {
      add_failure(view, *series, where, section);
    } else if (run.status == Status::failed) {
      section.emplace_back(Paragraph{.text = "FAILED: " + where, .tone = Tone::bad});
    } else if (!run.memory.peak_bytes && !run.memory.peak_reserved_bytes) {
      section.emplace_back(Paragraph{.text = "NOTHING WAS MEASURED: " + where, .tone = Tone::bad});
    } else if (view.profile.producer != Producer::imported) {
      std::string text = "FITS: " + where;
      if (const auto& headroom = run.memory.headroom_bytes; headroom && run.device.capacity_bytes) {
        text += fmt::format(", with {} spare ({})", view.size(*headroom),
                            percent(share_of(*headroom, *run.device.capacity_bytes)));
      }
      section.emplace_back(Paragraph{.text = text + runtime_of(view, run), .tone = Tone::good});
    }
    if (const auto pool = run.memory.kv_pool_bytes;
        pool && run.workload && run.status == Status::ok) {
      const std::int64_t tokens = run.memory.kv_pool_tokens.value_or(0);
      section.emplace_back(remark(fmt::format(
          "Its KV pool of {} holds {} tokens, which is {} at this context.", view.size(*pool),
          tokens, counted(tokens / std::max<std::int64_t>(1, run.workload->context), "user"))));
    }
  }
  if (const auto& others = view.first.memory.other_processes_bytes)
    section.emplace_back(remark(
        fmt::format("The program's other processes held {} of this card.", view.size(*others))));
  const Device& device = view.first.device;
  if (const auto note = resized_note(device.gpu.value_or(""), device.capacity_bytes.value_or(0)))
    section.emplace_back(remark(*note));
  return section;
}

}  // namespace memprof::render

#include "cli/render/sections/ranks.hpp"

#include <algorithm>
#include <set>

#include "cli/render/parts.hpp"
#include "profile/findings.hpp"

namespace memprof::render {

std::vector<View> worst_and_unlike(const std::vector<View>& views) {
  const auto badness = [](const View& view) {
    const Run& run = view.first;
    const Memory& m = run.memory;
    return std::tuple(verdict_of(run) == Verdict::does_not_fit, run.status == Status::out_of_memory,
                      run.status == Status::failed, verdict_of(run) == Verdict::too_close,
                      needed_bytes(m).value_or(m.footprint_bytes.value_or(0)) +
                          m.other_processes_bytes.value_or(0),
                      m.peak_bytes);
  };
  std::set<std::string> seen;
  const auto has_news = [&](const View& view) {
    const std::size_t before = seen.size();
    for (const Finding& finding : view.first.findings) seen.insert(finding.code);
    return seen.size() > before;
  };
  std::vector<View> shown = {*std::ranges::max_element(views, {}, badness)};
  has_news(shown[0]);
  std::ranges::copy_if(views, std::back_inserter(shown), has_news);
  return shown;
}

Section ranks_section(const View& view) {
  Table table{.columns = {{.title = "The verdict is the worst run's", .align = Align::left},
                          {.title = "tensors"},
                          {.title = "nvidia-smi"},
                          {.title = "spare"}}};
  const auto size = [&](std::optional<std::int64_t> bytes) {
    return Cell{.text = bytes ? view.size(*bytes) : "-"};
  };
  for (const Run& run : view.profile.runs) {
    const Memory& m = run.memory;
    const Cell failure{.text = run.status == Status::failed ? "failed" : "no fit",
                       .tone = Tone::bad};
    table.rows.push_back({{.text = "  " + run.label},
                          size(m.peak_bytes),
                          size(m.footprint_bytes),
                          run.status == Status::ok ? size(m.headroom_bytes) : failure});
  }
  return {table};
}

}  // namespace memprof::render

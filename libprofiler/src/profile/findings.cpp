#include "profile/findings.hpp"

#include <algorithm>

#include "base/units.hpp"

namespace memprof {
namespace {

std::string worded(std::string text, const Figures& figures) {
  for (const auto& [name, value] : figures) {
    const std::size_t at = text.find('{' + name + '}');
    if (at == std::string::npos) continue;
    text.replace(at, name.size() + 2,
                 name.ends_with("bytes") ? format_size(value) : std::to_string(value));
  }
  return text;
}

}  // namespace

void warn(Run& run, FindingCode code, std::string wording, const Figures& figures) {
  add_finding(run, {.code = std::string(code.text),
                    .text = worded(std::move(wording), figures),
                    .figures = figures});
}

void doubt(Run& run, FindingCode code, const std::string& wording, const Figures& figures) {
  add_finding(run, {.code = std::string(code.text),
                    .severity = Severity::doubt,
                    .text = worded("This result may be wrong: " + wording, figures),
                    .figures = figures});
}

void add_finding(Run& run, const Finding& finding) {
  const bool leads = finding.severity == Severity::doubt;
  run.findings.insert(leads ? run.findings.begin() : run.findings.end(), finding);
}

void drop_findings(Run& run, FindingCode code) {
  std::erase_if(run.findings, [&](const Finding& finding) { return finding.code == code.text; });
}

const Finding* find_finding(const Run& run, FindingCode code) {
  const auto found = std::ranges::find(run.findings, code.text, &Finding::code);
  return found != run.findings.end() ? &*found : nullptr;
}

std::optional<Verdict> verdict_of(const Run& run) {
  const bool has_figures = run.memory.peak_bytes || run.memory.peak_reserved_bytes;
  if (run.status == Status::failed || (run.status == Status::ok && !has_figures)) return {};
  if (find_finding(run, "too_close") != nullptr) return Verdict::too_close;
  return run.status == Status::ok ? Verdict::fits : Verdict::does_not_fit;
}

std::vector<std::string> warning_texts(const Run& run) {
  std::vector<std::string> texts(run.findings.size());
  std::ranges::transform(run.findings, texts.begin(), &Finding::text);
  return texts;
}

}  // namespace memprof

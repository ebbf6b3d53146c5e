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

void warn(Run& run, const char* code, std::string wording, const Figures& figures) {
  add_finding(run, {.code = code, .text = worded(std::move(wording), figures), .figures = figures});
}

void doubt(Run& run, const char* code, const std::string& wording, const Figures& figures) {
  add_finding(run, {.code = code,
                    .severity = Severity::doubt,
                    .text = worded("This result may be wrong: " + wording, figures),
                    .figures = figures});
}

void add_finding(Run& run, const Finding& finding) {
  const bool leads = finding.severity == Severity::doubt;
  run.findings.insert(leads ? run.findings.begin() : run.findings.end(), finding);
  run.warnings.insert(leads ? run.warnings.begin() : run.warnings.end(), finding.text);
}

void drop_findings(Run& run, std::string_view code) {
  for (const Finding& finding : run.findings) {
    if (finding.code == code) std::erase(run.warnings, finding.text);
  }
  std::erase_if(run.findings, [&](const Finding& finding) { return finding.code == code; });
}

const Finding* find_finding(const Run& run, std::string_view code) {
  const auto found = std::ranges::find(run.findings, code, &Finding::code);
  return found != run.findings.end() ? &*found : nullptr;
}

std::optional<Verdict> verdict_of(const Run& run) {
  const bool has_figures = run.memory.peak_bytes || run.memory.peak_reserved_bytes;
  if (run.status == Status::failed || (run.status == Status::ok && !has_figures)) return {};
  if (find_finding(run, codes::too_close) != nullptr) return Verdict::too_close;
  return run.status == Status::ok ? Verdict::fits : Verdict::does_not_fit;
}

std::vector<Finding> findings_of(const Run& run) {
  std::vector<Finding> findings;
  for (const std::string& text : run.warnings) {
    const auto found = std::ranges::find(run.findings, text, &Finding::text);
    findings.push_back(found != run.findings.end() ? *found : Finding{.text = text});
  }
  // Before findings, the warning about such reads always came first.
  if (run.findings.empty() && !findings.empty() && !run.unanswered_reads.empty())
    findings[0].code = codes::unanswered_reads;
  return findings;
}

}  // namespace memprof

#include "exec/rerun.hpp"

#include <algorithm>

#include "analysis/card_caveats.hpp"
#include "profile/finalise.hpp"
#include "profile/findings.hpp"
#include "profile/runs.hpp"
#include "virtual_gpu/control.hpp"

namespace memprof::exec {
namespace {

using virtual_gpu::roomy_card_bytes;

/// Empty if its figures can stand for the whole need.
std::string fault_of(const Run* rerun) {
  if (rerun == nullptr) return "this process did not use the GPU";
  if (rerun->status != Status::ok) return rerun->error.value_or("it failed");
  if (rerun->memory.peak_reserved_bytes > roomy_card_bytes / 2)
    return "the program filled that too, so it seems to size itself by the card";
  return "";
}

}  // namespace

bool is_worth_rerun(const Profile& profile) {
  return std::ranges::any_of(profile.runs, [](const Run& run) {
    return run.status == Status::out_of_memory && !lacks_only_ram(run) &&
           find_finding(run, "memory_fraction") == nullptr;
  });
}

void add_true_need(Profile& profile, Program program, Gpu card) {
  card.capacity_bytes = roomy_card_bytes;
  program.devices = {card};
  program.ram_bytes.reset();
  const Profile roomy = profile_program(program).profile;
  for (Run& run : profile.runs) {
    if (run.status != Status::out_of_memory || lacks_only_ram(run)) continue;
    const auto found = std::ranges::find(roomy.runs, run.id, &Run::id);
    drop_findings(run, "cut_short");
    if (const std::string fault = fault_of(found != roomy.runs.end() ? &*found : nullptr);
        !fault.empty()) {
      warn(run, "cut_short",
           "The figures are only what was reached when memory ran out. In the rerun on a card of "
           "{bytes}, " +
               fault + ".",
           {{"bytes", roomy_card_bytes}});
      continue;
    }
    for (const Finding& finding : found->findings) {
      std::erase_if(run.findings, [&](const Finding& own) { return own.code == finding.code; });
      if (!has_code(finding, "much_slack")) add_finding(run, finding);
    }
    take_uncapped_figures(run, *found);
    finalise(run);
    add_virtual_card_warnings(run);
  }
  for (const std::string& note : roomy.notes) {
    if (std::ranges::count(profile.notes, note) == 0) profile.notes.push_back(note);
  }
}

}  // namespace memprof::exec

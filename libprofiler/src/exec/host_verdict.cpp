#include "exec/host_verdict.hpp"

#include <fmt/format.h>

#include "base/units.hpp"
#include "profile/finalise.hpp"
#include "profile/findings.hpp"
#include "profile/runs.hpp"

namespace memprof::exec {
namespace {

/// Of the peak: how far it has been from that of a run which touches its memory.
constexpr double host_error = 0.04;

}  // namespace

void judge_host(Run& run, std::optional<std::int64_t> ram_bytes) {
  run.device.ram_bytes = ram_bytes;
  if (!ram_bytes || run.status != Status::ok) return;
  const auto spare = spare_ram(run);
  if (!spare) {
    doubt(run, "ram_unchecked",
          "--ram was not checked, since " + why_missing(run, "host_peak_bytes") + ".");
    return;
  }
  if (*spare < 0) {
    run.status = Status::out_of_memory;
    run.error = fmt::format("The host needs {} more RAM, with {} left for the system",
                            format_size(-*spare), format_size(system_ram_bytes));
    // If it caught such an error of the card's, a finding says so.
    run.out_of_memory.reset();
    drop_findings(run, "too_close");
  }
  const auto peak = static_cast<double>(run.memory.host_peak_bytes.value_or(0));
  if (static_cast<double>(std::abs(*spare)) < host_error * peak &&
      find_finding(run, "too_close") == nullptr) {
    warn(run, "too_close",
         fmt::format("The host's peak is within {:g}% of what the RAM holds. A run on that machine "
                     "would settle it.",
                     100 * host_error));
  }
}

}  // namespace memprof::exec

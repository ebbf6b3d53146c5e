// The report on a profile.
#pragma once

#include <span>

#include "base/units.hpp"
#include "cli/render/document.hpp"
#include "memprof/profile.hpp"

namespace memprof::render {

/// A full report also has the charts and the largest tensors.
enum class Detail : std::uint8_t { brief, full };

Document make_report(const Profile& profile, Units units, Detail detail = Detail::brief);

struct NamedProfile {
  std::string name;
  Profile profile;
};

/// One profile's report; for several, a table of them side by side and then each report.
Document make_report(std::span<const NamedProfile> profiles, Units units, Detail detail);

/// A row for each run.
std::string to_csv(std::span<const NamedProfile> profiles);

}  // namespace memprof::render

// The report on a profile.
#pragma once

#include <span>

#include "base/units.hpp"
#include "cli/render/document.hpp"
#include "memprof/profile.hpp"

namespace memprof::render {

/// A brief report answers; a full one also explains.
enum class Detail : std::uint8_t { brief, full };

struct NamedProfile {
  std::string name;
  Profile profile;
};

/// Several cards or profiles open with one table of them all.
Document make_report(std::span<const NamedProfile> profiles, Units units, Detail detail);

/// A row for each run.
std::string to_csv(std::span<const NamedProfile> profiles);

}  // namespace memprof::render

// DCGM's fields, under their numbers, their exporter names and their `dcgmi dmon` names.
#pragma once

#include <span>
#include <string_view>

#include "cli/top/snapshot.hpp"

namespace memprof::top {

struct DcgmField {
  /// 0 for a name that only the exporter has.
  int id;
  /// After "DCGM_FI_". Each list has the spellings of different versions, joined by spaces.
  std::string_view names;
  std::string_view short_names;
  /// Unset for the mask of clock event reasons.
  std::optional<Metric> metric;
  /// To the metric's unit.
  double scale = 1;

  /// These need administrator's rights and a card that has them.
  bool is_profiling() const { return id > 1000; }
};

std::span<const DcgmField> dcgm_fields();

/// By either kind of name. Null when memprof has no use for it.
const DcgmField* find_dcgm_field(std::string_view name);

/// DCGM's blanks leave the reading unset. False for a value that the field cannot have.
bool set_dcgm_value(Gpu& gpu, const DcgmField& field, double value);
/// The same, passing over the fields that only a whole card has.
bool set_dcgm_value(Instance& instance, const DcgmField& field, double value);

}  // namespace memprof::top

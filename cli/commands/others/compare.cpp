// memprof compare
#include "cli/top/compare.hpp"
#include <nlohmann/json.hpp>
#include "base/text.hpp"
#include "cli/commands/commands.hpp"
#include "cli/render/comparison.hpp"
#include "cli/request/input.hpp"
#include "memprof/error.hpp"

namespace memprof::cli {
namespace {

GrowthLimit read_limit(const std::string& typed, const std::string& flag) {
  const std::string_view text = trimmed(typed);
  if (text.ends_with('%') || text == "0") return {.share = parse_percent(text, flag)};
  if (text.find_first_not_of("0123456789.") == std::string_view::npos)
    throw InputError(flag + " " + in_quotes(text) + " needs a unit, as 2% or 64MiB");
  return {.bytes = parse_size(text, flag)};
}

Gate read_gate(const CompareFlags& flags) {
  Gate gate{.across_devices = flags.across_devices, .no_leaks = flags.no_leaks};
  if (flags.max_growth) gate.max_growth = read_limit(*flags.max_growth, "--max-growth");
  if (flags.max_reserved_growth)
    gate.max_reserved_growth = read_limit(*flags.max_reserved_growth, "--max-reserved-growth");
  if (flags.max_host_growth)
    gate.max_host_growth = read_limit(*flags.max_host_growth, "--max-host-growth");
  gate.ram_bytes = read_ram(flags.ram);
  if (flags.budget) gate.budget_bytes = parse_size(*flags.budget, "--budget");
  if (flags.max_slowdown) gate.max_slowdown = parse_percent(*flags.max_slowdown, "--max-slowdown");
  return gate;
}

/// A live card's memory moves all the time, so only a limit that was given is a gate.
int compare_snapshots(const Json& base, const Json& next, const CompareFlags& flags,
                      const Gate& gate) {
  if (flags.max_slowdown || flags.across_devices || flags.no_leaks || flags.max_reserved_growth ||
      flags.max_host_growth || flags.ram || (flags.max_growth && !gate.max_growth.bytes)) {
    throw InputError("snapshots of `memprof top` take only --budget, and --max-growth as a size");
  }
  const top::SnapshotComparison result = top::compare_snapshots(base, next, flags.output.units());
  std::vector<std::string> failures;
  const auto check = [&](const char* flag, std::optional<std::int64_t> limit,
                         std::optional<std::int64_t> bytes) {
    if (limit && !bytes)
      throw InputError(std::string(flag) +
                       " cannot be checked: a snapshot lacks a GPU's used memory");
    if (limit && bytes > limit) failures.emplace_back(flag);
  };
  check("--max-growth", gate.max_growth.bytes, result.largest_growth_bytes);
  check("--budget", gate.budget_bytes, result.largest_used_bytes);
  if (flags.output.format() == Format::json) {
    print(readable_json(result.json));
  } else {
    print(result.document, flags.output.format());
  }
  if (failures.empty()) return 0;
  notice("FAILED: a GPU's used memory is past " + joined(failures, " and "));
  return exit_gate_failed;
}

}  // namespace

int compare_command(const CompareFlags& flags) {
  const Format format =
      flags.output.format({Format::text, Format::markdown, Format::html, Format::json});
  const Gate gate = read_gate(flags);
  const auto base = load_input(flags.base, top::is_snapshot);
  const auto next = load_input(flags.next, top::is_snapshot);
  if (base.index() != next.index())
    throw InputError(
        "a snapshot of `memprof top` compares only with another, and not with a profile");
  if (std::holds_alternative<Json>(base))
    return compare_snapshots(std::get<Json>(base), std::get<Json>(next), flags, gate);
  const Comparison comparison = compare(std::get<Profile>(base), std::get<Profile>(next), gate);
  if (format == Format::json) {
    print(render::comparison_as_json(comparison));
  } else {
    print(render::comparison_report(comparison, flags.output.units()), format);
  }
  return comparison.passed ? 0 : exit_gate_failed;
}

}  // namespace memprof::cli

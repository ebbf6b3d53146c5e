// memprof plan
#include "cli/render/plan.hpp"
#include "base/files.hpp"
#include "cli/commands/commands.hpp"

namespace memprof::cli {
namespace {

constexpr std::int64_t largest_price_list = 16 * mib;

}  // namespace

int plan_command(const QuestionFlags& flags) {
  const Format format = flags.output.format(
      {Format::text, Format::markdown, Format::html, Format::csv, Format::json});
  const Flag path = flags.request["--prices"];
  const Rentals rentals = find_rentals(make_rental_request(
      flags.request, path ? Flag(read_text(*path, largest_price_list)) : Flag()));
  if (format == Format::json) {
    print(render::plan_as_json(rentals));
  } else if (format == Format::csv) {
    for (const std::string& note : rentals.notes) notice(note);
    print(render::plan_as_csv(rentals));
  } else {
    print(render::plan_report(rentals, flags.output.units()), format);
  }
  return 0;
}

}  // namespace memprof::cli

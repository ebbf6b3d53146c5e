// memprof plan
#include "cli/render/plan/plan.hpp"
#include "base/files.hpp"
#include "cli/commands/commands.hpp"
#include "cli/console/progress.hpp"
#include "cli/request/rental.hpp"

namespace memprof::cli {
namespace {

constexpr std::int64_t largest_trace = 480 * mib;

}  // namespace

int plan_command(const QuestionFlags& flags) {
  const Format format = flags.output.format(
      {Format::text, Format::markdown, Format::html, Format::csv, Format::json});
  const auto text_of = [&](const char* flag, std::int64_t limit_bytes) {
    const Flag path = flags.request[flag];
    return path ? Flag(read_text(*path, limit_bytes)) : Flag();
  };
  const RentalRequest asked = make_rental_request(
      flags.request, {text_of("--prices", largest_price_list), text_of("--trace", largest_trace)});
  ProgressLine line;
  const Rentals rentals = find_rentals(asked, [&](const Progress& p) {
    line.show(static_cast<double>(p.finished_runs) / static_cast<double>(p.total_runs), p.run,
              p.step);
  });
  line.clear();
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

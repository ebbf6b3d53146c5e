// memprof fit
#include "models/job/fit.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.hpp"
#include "cli/commands/commands.hpp"
#include "cli/commands/gguf_request.hpp"
#include "cli/commands/request.hpp"
#include "cli/console/interrupt.hpp"
#include "cli/console/progress.hpp"
#include "cli/render/fit.hpp"
#include "memprof/error.hpp"
#include "profile/runs.hpp"

namespace memprof::cli {
namespace {

FitRequest read_fit_request(const FitFlags& flags) {
  RequestFlags f = flags.request;
  const bool gguf = asks_for_gguf(f);
  if (f.batch && f.context && !gguf) {
    throw InputError(
        "give --batch to find the context, or --context to find the batch; `memprof run` tries "
        "both");
  }
  // Not in an initialiser, where GCC 12 frees the other members twice after a throw.
  FitRequest fit;
  if (flags.margin) fit.margin = parse_percent(*flags.margin, "--margin");
  if (const auto degrees = take_degrees(f); !degrees.empty()) fit.degrees = degrees;
  if (!f.dtype && !f.gpu && !f.gpu_memory && !gguf) f.dtype = "auto,int8,int4";
  fit.request = make_request(f);
  fit.request.use_spare_cores = true;
  if (!flags.margin) fit.margin = usual_margin(fit.request.options);
  return fit;
}

}  // namespace

int fit_command(const FitFlags& flags) {
  const Format format = flags.output.format(
      {Format::text, Format::markdown, Format::html, Format::csv, Format::json});
  const FitRequest request = read_fit_request(flags);
  catch_interrupts();
  ProgressLine line;
  const auto show = [&](const Progress& p) {
    line.show(static_cast<double>(p.finished_runs) / static_cast<double>(p.total_runs),
              fmt::format("[{}/{}] {}", p.finished_runs + 1, p.total_runs, p.run), p.step);
  };
  const Fit fit = find_fit(request, {.on_progress = show, .should_stop = interrupted});
  line.clear();
  if (format == Format::json) {
    print(render::fit_as_json(fit));
  } else if (format == Format::csv) {
    print(render::fit_as_csv(fit));
  } else {
    print(render::fit_report(fit, flags.output.units()), format);
  }
  const bool failed =
      std::ranges::any_of(fit.results, [](const FitResult& r) { return r.error.has_value(); });
  return failed ? exit_run_failed : 0;
}

}  // namespace memprof::cli

// memprof fit
#include "models/questions/largest.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "cli/commands/commands.hpp"
#include "cli/console/interrupt.hpp"
#include "cli/console/progress.hpp"
#include "cli/render/fit.hpp"
#include "cli/request/request.hpp"
#include "models/formats/source.hpp"
#include "models/runtimes/options.hpp"

namespace memprof::cli {
int fit_command(const QuestionFlags& flags) {
  const Format format = flags.output.format(
      {Format::text, Format::markdown, Format::html, Format::csv, Format::json});
  FitRequest request = make_fit_request(flags.request);
  Request& asked = request.request;
  asked.use_spare_cores = true;
  // Over the whole catalogue, people want to see what quantisation would do too.
  if (!flags.request["--dtype"] && !flags.request.command && asked.gpus.empty() &&
      !asked.gpu_memory_bytes && is_taken({"--dtype"}, runtime_of(asked.options).takes))
    asked.dtypes = {own_dtype(load_model_source(asked.model, asked.weights).spec), Dtype::int8,
                    Dtype::int4};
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

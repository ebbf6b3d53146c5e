// memprof report
#include <unistd.h>
#include <nlohmann/json.hpp>

#include "analysis/advice.hpp"
#include "cli/commands/commands.hpp"
#include "cli/net/llm/client.hpp"
#include "cli/net/llm/reading.hpp"
#include "cli/request/input.hpp"
#include "cli/top/summary/present.hpp"
#include "memprof/error.hpp"

namespace memprof::cli {
namespace {

constexpr std::int64_t longest_wait_seconds = 86400;

std::optional<llm::Endpoint> read_endpoint(const ReportFlags& flags) {
  if (!flags.llm_url && !flags.llm_model && !flags.llm_timeout) return std::nullopt;
  if (!flags.llm_url || !flags.llm_model)
    throw InputError("a reading needs both --llm-url and --llm-model");
  const Format format = flags.output.format();
  if (flags.files.size() > 1 ||
      (format != Format::text && format != Format::markdown && format != Format::html)) {
    throw InputError("--llm-url adds to the text, Markdown or HTML report on one file");
  }
  const std::int64_t seconds = parse_count(flags.llm_timeout.value_or("120"), "--llm-timeout");
  if (seconds < 1 || seconds > longest_wait_seconds)
    throw InputError("--llm-timeout must be from 1 to 86400");
  return llm::make_endpoint(*flags.llm_url, *flags.llm_model, std::chrono::seconds(seconds));
}

render::Section reading_of(const Profile& profile, Units units, const llm::Endpoint& endpoint) {
  try {
    const std::string facts = llm::facts_of(profile, units);
    const llm::Reading reading =
        llm::check_reading(llm::ask(endpoint, llm::instructions, facts), facts);
    std::string caveat = "Its figures occur in the profile; what it says of them is unchecked.";
    if (reading.dropped > 0)
      caveat += " Sentences dropped for other figures: " + std::to_string(reading.dropped) + ".";
    return {render::Paragraph{.text = "A reading by the language model " + endpoint.model,
                              .tone = render::Tone::strong},
            render::Paragraph{.text = reading.text}, render::remark(caveat)};
  } catch (const RunError& error) {
    notice(std::string("No reading from the language model: ") + error.what() +
           ". The report and its advice stand.");
    return {};
  }
}

void report_recording(const ReportFlags& flags) {
  if (flags.files.size() > 1 || flags.llm_url || flags.llm_model || flags.llm_timeout)
    throw InputError("a recording of `memprof top` is reported on alone, and without --llm-url");
  const Format format = flags.output.format();
  if (format == Format::csv || format == Format::trace || format == Format::folded) {
    throw InputError(
        "a recording's report is text, markdown, html or json; for CSV, use `memprof top --source "
        "FILE --format csv`");
  }
  const top::Summary summary = top::summarise_recording(flags.files[0]);
  if (format == Format::json) {
    print(top::summary_as_json(summary));
  } else {
    print(top::describe_summary(summary, flags.output.units()), format);
  }
}

}  // namespace

int report_command(const ReportFlags& flags) {
  if (std::ranges::any_of(flags.files, top::is_recording)) {
    report_recording(flags);
    return 0;
  }
  const Format format = flags.output.format();
  if ((format == Format::json || format == Format::trace || format == Format::folded) &&
      flags.files.size() > 1) {
    throw InputError("JSON, a trace and folded stacks take one file");
  }
  const std::optional<llm::Endpoint> endpoint = read_endpoint(flags);
  std::vector<render::NamedProfile> profiles;
  for (const std::string& file : flags.files) {
    profiles.push_back({.name = file, .profile = std::get<Profile>(load_input(file))});
    if (Profile& profile = profiles.back().profile; profile.producer != Producer::run)
      add_advice_without_reruns(profile);
  }
  const render::Section reading =
      endpoint ? reading_of(profiles[0].profile, flags.output.units(), *endpoint)
               : render::Section{};
  print(present(profiles, flags.output, STDOUT_FILENO, reading));
  return 0;
}

}  // namespace memprof::cli

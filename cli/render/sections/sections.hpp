// The sections of a report. One that has nothing to say is empty.
#pragma once

#include "cli/render/document.hpp"
#include "cli/render/view.hpp"

namespace memprof::render {

// overview.cpp
/// The runtime, and each option that is not its usual one, in a few words.
std::vector<std::string> assumptions_of(const RunnerOptions& options);
std::string place_of(const View& view);
std::string title_of(const View& view);
Section notes_section(const std::vector<std::string>& notes);
/// The runs' own notes, what they assume and how their figures were obtained: paragraphs alone.
Section basis_section(const View& view);
Section warnings_section(const View& view);
/// What `exec` kept from the files and the network.
Section withheld_section(const View& view);

// answer.cpp
/// As "FITS", with its tone.
Cell verdict_words(const Run& run);
Section verdict_section(const View& view);
Section figures_section(const View& view);
Section bars_section(const View& view);

// memory.cpp
Section split_section(const View& view);
Section sweep_section(const View& view);

// buffers.cpp
/// The split of a run that has a placement.
Section buffers_section(const View& view);
/// What the CPU runs, as "3 of 33 layers". Empty if nothing.
std::string host_share(const Run& run, Units units);
Figure host_figure(const Run& run, Units units);
/// 0, or "-", where it is unknown.
double tokens_per_s(const Run& run, const char* phase_name);
std::string rate_text(const Run& run, const char* phase_name);
std::optional<Figure> rates_figure(const Run& run);

// diagnosis.cpp
/// For a run whose stacks show one.
std::string leak_text(const Run& run, Units units);
Section leak_section(const View& view);
Section post_mortem_section(const View& view);
Section trend_section(const View& view);

// lines.cpp
/// The few that hold most of `list`.
SourceLines lines_of(const Stacks& stacks, const std::vector<CallStack>& list, Units units);
Section lines_section(const View& view);
Section flame_section(const View& view);

// step.cpp
std::optional<Figure> step_figure(const View& view);
std::optional<Figure> whole_run_figure(const View& view);
Section step_section(const View& view);
/// One program's runs, one for each card, in this order.
Section cards_section(std::span<const Run* const> runs, Units units);

// speed.cpp
std::string time_words(double ms);
/// What a run's predicted times rest on.
std::string basis_remark(const Run& run);
/// Tokens a second, over the whole batch.
std::optional<std::string> decode_rate(const Run& run);
std::optional<Figure> speed_figure(const View& view);
Section speed_section(const View& view);
Section limits_section(const View& view);
Section kernels_section(const View& view);
/// For a program above the virtual GPU.
Section operators_section(const View& view);
Section quality_section(const View& view);

// advice.cpp
std::optional<Figure> advice_figure(const View& view);
Section fit_advice_section(const View& view);
Section advice_section(const View& view);
Section speed_advice_section(const View& view);

// details.cpp
Section doubt_section(const View& view);
/// For a run that has no split.
Section totals_section(const View& view);
Section tensors_section(const View& view);

// charts.cpp
Section context_chart(const View& view);
Section timeline_chart(const View& view);
Section roofline_chart(const View& view);

}  // namespace memprof::render

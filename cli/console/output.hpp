// What every command shares about printing: the format flags, stdout and notices.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

#include "base/units.hpp"
#include "cli/render/report.hpp"

namespace memprof::cli {

enum class Format : std::uint8_t { text, json, trace, markdown, html, csv, folded };

/// For a command that makes a profile. `report` has them all.
inline constexpr std::initializer_list<Format> formats_without_stacks = {
    Format::text, Format::json, Format::trace, Format::markdown, Format::html, Format::csv};

struct OutputFlags {
  std::string format_name = "text";
  bool json = false;
  bool si = false;
  bool details = false;

  /// Throws InputError.
  Format format() const;
  /// For a command that has only these formats.
  Format format(std::initializer_list<Format> offered) const;
  Units units() const { return si ? Units::si : Units::binary; }
};

/// To stdout. Each throws RunError.
void print(std::string_view text);
/// As Markdown, HTML or, for any other format, text.
void print(const render::Document& document, Format format = Format::text);

/// What `flags` ask for, with `addition` after a report. JSON and a trace take one profile.
std::string present(std::span<const render::NamedProfile> profiles, const OutputFlags& flags,
                    int descriptor, const render::Section& addition = {});

/// A line on stderr.
void notice(std::string_view text);

}  // namespace memprof::cli

#include "cli/console/output.hpp"

#include <unistd.h>

#include <cstdlib>
#include <cstring>

#include "base/files.hpp"
#include "cli/render/flame.hpp"
#include "cli/render/formats/markup.hpp"
#include "cli/render/formats/text.hpp"
#include "profile/names.hpp"

namespace memprof::cli {
namespace {

bool wants_colour(int descriptor) {
  const char* no_colour = std::getenv("NO_COLOR");
  const char* terminal = std::getenv("TERM");
  return isatty(descriptor) != 0 && (no_colour == nullptr || *no_colour == 0) &&
         terminal != nullptr && std::string_view(terminal) != "dumb";
}

std::string laid_out(const render::Document& document, Format format, int descriptor) {
  if (format == Format::markdown) return render::to_markdown(document);
  if (format == Format::html) return render::to_html(document);
  return render::to_text(document, wants_colour(descriptor));
}

}  // namespace

constexpr auto spellings(Format) {
  return std::array{"text", "json", "trace", "markdown", "html", "csv", "folded"};
}

Format OutputFlags::format() const {
  return json ? Format::json : parse_name<Format>(format_name, "format");
}

Format OutputFlags::format(std::initializer_list<Format> offered) const {
  const Format chosen = format();
  std::vector<std::string> names;
  for (const Format one : offered) {
    if (one == chosen) return chosen;
    names.push_back(name_of(one));
  }
  throw InputError("this command has no " + name_of(chosen) + " format; it has " + joined(names));
}

void print(std::string_view text) {
  if (!write_all(STDOUT_FILENO, text)) {
    throw RunError(std::string("cannot write to standard output: ") + std::strerror(errno));
  }
}

void print(const render::Document& document, Format format) {
  print(laid_out(document, format, STDOUT_FILENO));
}

std::string present(std::span<const render::NamedProfile> profiles, const OutputFlags& flags,
                    int descriptor, const render::Section& addition) {
  const Format format = flags.format();
  if (format == Format::json) return profiles[0].profile.to_json();
  if (format == Format::trace) return profiles[0].profile.to_chrome_trace();
  if (format == Format::folded) return render::to_folded(profiles[0].profile);
  if (format == Format::csv) return render::to_csv(profiles);
  const bool brief = format == Format::text && !flags.details;
  render::Document document = render::make_report(
      profiles, flags.units(), brief ? render::Detail::brief : render::Detail::full);
  document.push_back(addition);
  return laid_out(document, format, descriptor);
}

void notice(std::string_view text) { write_all(STDERR_FILENO, printable(text) + '\n'); }

}  // namespace memprof::cli

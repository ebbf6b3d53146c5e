#include "cli/request/rental.hpp"

#include <fmt/format.h>

#include "base/regex.hpp"
#include "base/text.hpp"
#include "base/units.hpp"

namespace memprof::cli {
namespace {

constexpr std::size_t longest_typed_value = 100;

std::optional<double> read_ms(const RequestFlags& flags, const char* flag, const char* example) {
  const Flag time = flags[flag];
  if (!time) return std::nullopt;
  const std::string text = lower_case(trimmed(*time));
  if (text == "0") return 0;
  if (text.find_first_of("smh") == std::string::npos || text.find('/') != std::string::npos)
    throw InputError(fmt::format("{} {} is a time, and needs its unit, as in {}", flag,
                                 in_quotes(*time), example));
  return 1e3 * parse_time(*time, flag).count();
}

std::optional<double> read_target(const RequestFlags& flags, const char* flag,
                                  const char* example) {
  const auto ms = read_ms(flags, flag, example);
  if (ms == 0) throw InputError(std::string(flag) + " must be above 0");
  return ms;
}

/// `form` has the number as its first group.
std::optional<double> read_number(const RequestFlags& flags, const char* flag, const char* form,
                                  const char* example) {
  const Flag given = flags[flag];
  if (!given) return std::nullopt;
  const std::string text = lower_case(trimmed(*given).substr(0, longest_typed_value));
  if (std::smatch parts; std::regex_match(text, parts, std::regex(form)))
    return std::stod(parts[1]);
  throw InputError(
      fmt::format("{} {} is not a number, such as {}", flag, in_quotes(*given), example));
}

/// Takes it out of `flags`.
std::optional<TokenRange> take_range(RequestFlags& flags, const char* flag) {
  const Flag given = std::exchange(flags.values[flag], std::nullopt);
  if (!given) return std::nullopt;
  static const std::regex form(R"((.+?)(?:-|–|\.\.|to)(.+))");
  const std::string text = given->substr(0, longest_typed_value);
  std::smatch ends;
  const bool is_range = std::regex_match(text, ends, form);
  const TokenRange range{parse_count(is_range ? ends.str(1) : *given, flag),
                         parse_count(is_range ? ends.str(2) : *given, flag)};
  check_range(flag, range.least, 1, largest_context);
  check_range(fmt::format("the end of {}", flag), range.most, range.least, largest_context);
  return range;
}

TrafficRequest take_traffic(RequestFlags& flags, const Flag& trace) {
  TrafficRequest traffic;
  if (const Flag users = flags["--users"]) traffic.users = parse_count(*users, "--users");
  traffic.think_ms = read_ms(flags, "--think-time", "30s");
  traffic.requests_per_s =
      read_number(flags, "--requests-per-second", R"((\d+\.?\d*|\.\d+) *(?:/s)?)", "2.5");
  traffic.shared_prefix = parse_count(flags["--shared-prefix"].value_or("0"), "--shared-prefix");
  traffic.prompt_tokens = take_range(flags, "--prompt-tokens");
  traffic.new_tokens = take_range(flags, "--new-tokens");
  traffic.percentile = read_number(flags, "--percentile", R"(p?(\d+\.?\d*) *(?:%|th)?)", "90");
  traffic.first_token_ms = read_target(flags, "--first-token-time", "2s");
  traffic.token_ms = read_target(flags, "--token-time", "50ms");
  if (trace)
    traffic.trace = traffic::read_trace(*trace, printable(flags["--trace"].value_or("the trace")));
  return traffic;
}

}  // namespace

RentalRequest make_rental_request(RequestFlags flags, const RentalFiles& files) {
  RentalRequest asked;
  asked.traffic = take_traffic(flags, files.trace);
  asked.degrees = take_degrees(flags);
  if (const Flag share = flags["--acceptance-rate"])
    asked.acceptance = parse_share(*share, "--acceptance-rate");
  if (!flags.command) {
    if (!flags["--context"] && !asked.traffic.prompt_tokens && !files.trace)
      throw InputError("--context is required, or --prompt-tokens or --trace");
    // Each engine's share of the card counts other things.
    asked.tries_runtimes = !flags["--runtime"] && !flags["--gpu-memory-utilization"];
    asked.tries_layouts = !flags["--pp"] && !flags["--dp"] && !flags["--ep"];
    // An explicit `auto` is the checkpoint's own alone, and so is a command.
    asked.tries_fp8 = !flags["--dtype"];
    asked.tries_fp8_cache = !flags["--dtype"] && !flags["--kv-dtype"];
    flags.values["--runtime"] = flags["--runtime"].value_or(rented_runtime().keys[0]);
  }
  flags.values["--new-tokens"] = "1";
  asked.request = make_request(flags);
  if (asked.degrees.empty() && flags.command &&
      flags.command->runtime->flags().sets(asked.request.arguments, "tp"))
    asked.degrees = {asked.request.options.tp};
  if (!files.prices) return asked;
  std::vector<Gpu> cards;
  for (const DeviceChoice& device : choose_devices(asked.request.gpus, std::nullopt, ""))
    cards.push_back(std::get<Gpu>(device));
  asked.prices =
      read_prices(*files.prices, printable(flags["--prices"].value_or("your list")), cards);
  return asked;
}

}  // namespace memprof::cli

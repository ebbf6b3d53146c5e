// memprof plan
#include "cli/render/plan.hpp"

#include "base/files.hpp"
#include "base/text.hpp"
#include "cli/commands/commands.hpp"
#include "cli/commands/gguf_request.hpp"
#include "cli/commands/request.hpp"
#include "hardware/devices.hpp"

namespace memprof::cli {
namespace {

constexpr std::int64_t largest_price_list = 16 * mib;

RentalRequest read_rental_request(const PlanFlags& flags) {
  RequestFlags f = flags.request;
  if (asks_for_gguf(f))
    throw InputError("plan is for vLLM's servers; `memprof fit` sizes a GGUF model for llama.cpp");
  RentalRequest asked;
  asked.users = parse_count(flags.users, "--users");
  asked.degrees = take_degrees(f);
  asked.revision = f.revision;
  if (f.new_tokens) asked.new_tokens = parse_count(*f.new_tokens, "--new-tokens");
  if (const Flag& time = flags.token_time) {
    if (!lower_case(trimmed(*time)).ends_with('s') || time->find('/') != std::string::npos)
      throw InputError("--token-time " + in_quotes(*time) +
                       " is a time, and needs its unit, as in 50ms");
    asked.token_ms = 1e3 * parse_time(*time, "--token-time").count();
  }
  f.options["runtime"] = f.options["runtime"].value_or("vllm");
  asked.request = make_request(f);
  // An explicit `auto` is the checkpoint's own alone.
  asked.tries_fp8 = !f.dtype;
  if (!flags.prices) return asked;
  std::vector<Gpu> cards;
  for (const DeviceChoice& device : choose_devices(asked.request.gpus, std::nullopt, ""))
    cards.push_back(std::get<Gpu>(device));
  asked.prices =
      read_prices(read_text(*flags.prices, largest_price_list), printable(*flags.prices), cards);
  return asked;
}

}  // namespace

int plan_command(const PlanFlags& flags) {
  const Format format = flags.output.format(
      {Format::text, Format::markdown, Format::html, Format::csv, Format::json});
  const Rentals rentals = find_rentals(read_rental_request(flags));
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

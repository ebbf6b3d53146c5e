#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>

#include "cli/render/parts.hpp"
#include "cli/render/plan/plan.hpp"
#include "cli/render/plan/words.hpp"
#include "cli/render/sections/sections.hpp"

namespace memprof::render {
namespace {

using traffic::Latencies;
using traffic::Lengths;

Section plan_heading(const Rentals& all) {
  return {Paragraph{
      .text = fmt::format(
          "What to rent for {}: {} at context {}{}", all.model, load_words(all, all.load.amount()),
          format_count(all.workload.context),
          all.targets.token_ms ? fmt::format(", {:g} ms a token", *all.targets.token_ms) : ""),
      .tone = Tone::strong}};
}

std::string length_words(const traffic::Load& load, std::int64_t Lengths::* length) {
  const auto [least, most] = std::ranges::minmax(load.sample, {}, length);
  return fmt::format("{:.0f} tokens{}", load.mean(length),
                     least.*length == most.*length ? "" : " on average");
}

Section plan_basis(const Rentals& all) {
  const traffic::Load& load = all.load;
  const std::string senders =
      load.users == 0      ? "Requests come at random"
      : load.think_ms == 0 ? "Each user sends again as soon as a reply ends (--think-time)"
                           : fmt::format("Each user pauses for {:g} s on average after a reply",
                                         load.think_ms / 1e3);
  std::set<std::string> engines;
  for (const Rental& r : shown_rentals(all)) engines.insert(runtime_name(r.workload.options));
  std::vector<std::string> assumed = render::assumptions_of(all.workload.options);
  assumed.front() = engines.empty() ? runtime_name(all.workload.options)
                                    : fmt::to_string(fmt::join(engines, " or "));
  Section section = notes_section(all.notes);
  section.emplace_back(Paragraph{
      .text = fmt::format(
          "{}. A prompt has {}{}, and a reply {}. {:g}% of requests must get their first token "
          "within {:g} s{}.",
          senders, length_words(load, &Lengths::prompt),
          load.shared_prefix > 0 ? fmt::format(", of which {} are shared", load.shared_prefix) : "",
          length_words(load, &Lengths::reply), all.targets.percentile,
          all.targets.first_token_ms / 1e3,
          all.targets.token_ms
              ? fmt::format(", and each further one in {:g} ms", *all.targets.token_ms)
              : "")});
  section.emplace_back(
      Paragraph{.text = fmt::format("Assumes {}. Memory: by rule. Times: estimated, by simulating "
                                    "the engine's scheduler. Prices: {}.",
                                    joined(assumed), all.prices.source)});
  return section;
}

void add_commands(const Rental& r, Section& section) {
  for (std::size_t i = 0; i < r.machines.size(); ++i) {
    const RentedMachines& alike = r.machines[i];
    const std::string cards = fmt::format("{} x {}{}", alike.gpus, r.gpu,
                                          alike.provider.empty() ? "" : " at " + alike.provider);
    const std::string machines =
        r.gpus() > gpus_in_a_machine ? fmt::format("machine {} of {} server, with {}", i + 1,
                                                   r.replicas > 1 ? "each" : "the", cards)
        : alike.count > 1 ? fmt::format("each of {} machines with {}", alike.count, cards)
                          : "a machine with " + cards;
    section.emplace_back(remark(fmt::format(
        "On {}{}:", machines, alike.commands.size() > 1 ? ", each in a shell of its own" : "")));
    for (const std::string& command : alike.commands) section.emplace_back(Command{command});
    if (alike.commands.empty())
      section.emplace_back(remark("Join the first machine's Ray cluster."));
  }
  if (r.replicas > 1)
    section.emplace_back(
        remark("Put a router before the servers that sends each request to the least busy."));
}

void add_choice(const Rentals& all, const char* title, const Rental& r, Section& section) {
  section.emplace_back(Paragraph{.text = fmt::format("{}: {}", title, rental_words(all, r)),
                                 .tone = r.risk.empty() ? Tone::good : Tone::warning});
  if (!r.risk.empty()) {
    section.emplace_back(remark(fmt::format(
        "It meets the targets only within our error. At the bad end of that, {}.", r.risk)));
  }
  if (!r.caveat.empty()) section.emplace_back(remark(r.caveat));
  add_commands(r, section);
}

Section plan_verdict(const Rentals& all) {
  if (all.results.empty())
    return {
        Paragraph{.text = all.alternative ? "NOTHING SERVES THIS SAFELY" : "NOTHING SERVES THIS",
                  .tone = Tone::bad}};
  Section section;
  add_choice(all, all.results[0].cost ? "CHEAPEST" : "FEWEST CARDS", all.results[0], section);
  return section;
}

Section plan_alternatives(const Rentals& all) {
  Section section;
  if (all.alternative) add_choice(all, "ONLY JUST", *all.alternative, section);
  if (const auto& failed = all.nearest_failure) {
    section.emplace_back(
        Paragraph{.text = fmt::format("The nearest {}set-up fails ({}): {}.",
                                      shown_rentals(all).empty() ? "" : "cheaper ",
                                      rental_words(all, *failed), failed->failure)});
  }
  return section;
}

Section plan_figures(const Rentals& all, Units units) {
  if (all.results.empty()) return {};
  const Rental& r = all.results[0];
  const Latencies found = r.latencies.value_or(Latencies{});
  Figures figures;
  if (const auto million = r.cost_per_million_tokens(); million && r.cost) {
    figures.push_back(
        {"Cost in all", money(all, r.cost->cost_per_hour) + " an hour",
         fmt::format(", or {} for a million new tokens{}", money(all, *million),
                     all.prices.date.empty() ? "" : ", at prices from before " + all.prices.date)});
  }
  figures.push_back({"Speed", format_figure(found.token_ms) + " ms a token",
                     fmt::format(", and the first after {} ms, for {:g}% of requests (estimated)",
                                 format_figure(found.first_token_ms), all.targets.percentile)});
  figures.push_back(
      {"Safe up to", load_words(all, all.headroom.amount), "; the limit is " + all.headroom.limit});
  if (const auto& twice = all.doubled) {
    figures.push_back({"Twice the load",
                       twice->cost ? money(all, twice->cost->cost_per_hour) + " an hour"
                                   : counted(twice->replicas * twice->gpus(), "card"),
                       fmt::format(", on {} ({})", cards_words(*twice), setup_words(*twice))});
  }
  figures.push_back(
      {"Memory for", counted(r.room_each * r.replicas, "request"),
       fmt::format(" at once; each card has {} of weights and {} of KV cache",
                   format_size(r.weights_bytes, units), format_size(r.kv_pool_bytes, units))});
  const StackedBar card{.name = "Each " + r.gpu,
                        .parts = {part_of(Category::weights, r.weights_bytes),
                                  part_of(Category::kv_cache, r.kv_pool_bytes)},
                        .capacity_bytes = r.capacity_bytes,
                        .total = "the rest is activations, and the engine's margin"};
  return {figures, StackedBars{.bars = {card}, .units = units}};
}

Section plan_table(const Rentals& all) {
  const std::vector<Rental> shown = shown_rentals(all);
  if (shown.empty()) return {};
  Table table{.columns = {{.title = "Servers x cards", .align = Align::left},
                          {.title = "each", .align = Align::left},
                          {.title = "ms/token"},
                          {.title = "ms/first"},
                          {.title = "an hour"}}};
  std::map<std::string, std::set<std::string>> links;
  for (const Rental& r : shown) {
    const Latencies found = r.latencies.value_or(Latencies{});
    table.rows.push_back(
        {{.text = (r.risk.empty() ? "" : "~") + cards_words(r) + (r.borrows_curves ? "*" : ""),
          .tone = r.risk.empty() ? Tone::plain : Tone::warning},
         {.text = setup_words(r)},
         {.text = format_figure(found.token_ms)},
         {.text = format_figure(found.first_token_ms)},
         {.text = r.cost ? money(all, r.cost->cost_per_hour) : "no price"}});
    if (!r.link.empty()) links[r.link].insert(r.gpu);
  }
  Section section = {table};
  const auto add_if = [&](auto applies, const char* text) {
    if (std::ranges::any_of(shown, applies)) section.emplace_back(remark(text));
  };
  add_if([](const Rental& r) { return !r.risk.empty(); },
         "~ Meets the targets only within our error.");
  add_if(&Rental::borrows_curves, "* Timed by a sibling card's curves, and not validated.");
  add_if([](const Rental& r) { return r.workload.options.kv_dtype == KvDtype::fp8; },
         "kv8 is an FP8 cache, which may cost quality; --kv-dtype auto leaves it out.");
  add_if(
      [](const Rental& r) {
        return is_quantized(r.workload.dtype) && r.workload.dtype != Dtype::stored;
      },
      "Quantised weights may cost quality, which is not measured here.");
  for (const auto& [link, cards] : links) {
    section.emplace_back(remark(
        fmt::format("Assumes {} between a server's cards: {}.", link, fmt::join(cards, ", "))));
  }
  return section;
}

}  // namespace

Document plan_report(const Rentals& rentals, Units units) {
  return {plan_heading(rentals),      plan_verdict(rentals), plan_figures(rentals, units),
          plan_alternatives(rentals), plan_table(rentals),   plan_charts(rentals),
          plan_basis(rentals)};
}

}  // namespace memprof::render

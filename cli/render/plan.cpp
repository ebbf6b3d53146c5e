#include "cli/render/plan.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "cli/render/formats/markup.hpp"
#include "cli/render/parts.hpp"
#include "cli/render/sections/sections.hpp"
#include "models/runtimes/runtime.hpp"
#include "profile/names.hpp"

namespace memprof::render {
namespace {

constexpr std::ptrdiff_t most_rentals_shown = 10;

std::string money(const Rentals& all, double amount) {
  return all.currency + (amount < 0.1 ? format_figure(amount) : fmt::format("{:.2f}", amount));
}

/// As "2 servers on 4 x l40s each, fp8, $6.88 an hour".
std::string in_words(const Rentals& all, const Rental& r) {
  std::string text =
      fmt::format("{} on {} x {}{}, {}", counted(r.replicas, "server"), r.gpus(), r.gpu,
                  r.replicas > 1 ? " each" : "", dtype_words(r.dtype, all.stored_as));
  return r.cost ? fmt::format("{}, {} an hour", text, money(all, r.cost->cost_per_hour)) : text;
}

OrderedJson rental_entry(const Rental& r) {
  const auto value = [](std::optional<double> known) {
    return known ? OrderedJson(*known) : OrderedJson();
  };
  const bool timed = r.tokens_per_s > 0;
  const auto time = [&](std::optional<double> ms) { return value(timed ? ms : std::nullopt); };
  return {{"gpu", r.gpu},
          {"dtype", name_of(r.dtype)},
          {"tp", r.tp},
          {"replicas", r.replicas},
          {"gpus", r.gpus() * r.replicas},
          {"users", r.users_each * r.replicas},
          {"token_ms", time(r.token.median_ms)},
          {"first_token_ms", time(r.first_token_ms)},
          {"tokens_per_s", time(r.tokens_per_s)},
          {"cost_per_hour", r.cost ? OrderedJson(r.cost->cost_per_hour) : OrderedJson()},
          {"cost_per_million_tokens", value(r.cost_per_million_tokens())},
          {"command", r.command},
          {"token_low_ms", time(r.token.low_ms)},
          {"token_high_ms", time(r.token.high_ms)},
          {"time_source", name_of(TimeSource::estimated)},
          {"within_error", r.is_close()},
          {"borrows_curves", r.borrows_curves},
          {"room_for_users", r.room_each * r.replicas},
          {"kv_pool_bytes", std::max<std::int64_t>(0, r.kv_pool_bytes)},
          {"providers", r.cost.value_or(Quote{}).providers},
          {"link", r.link.empty() ? OrderedJson() : OrderedJson(r.link)},
          {"caveat", r.caveat.empty() ? OrderedJson() : OrderedJson(r.caveat)},
          {"pp", r.pp},
          {"dp", r.dp},
          {"ep", r.ep}};
}

OrderedJson rental_entries(const Rentals& all) {
  OrderedJson entries = OrderedJson::array();
  for (const Rental& rental : all.results) entries.push_back(rental_entry(rental));
  return entries;
}

Section plan_heading(const Rentals& all) {
  const Workload& w = all.workload;
  return {Paragraph{
      .text = fmt::format("What to rent for {}: {} at context {}{}", all.model,
                          counted(all.users, "user"), format_count(w.context),
                          all.token_ms ? fmt::format(", {:g} ms a token", *all.token_ms) : ""),
      .tone = Tone::strong}};
}

Section plan_basis(const Rentals& all) {
  const Workload& w = all.workload;
  Section section = notes_section(all.notes);
  std::vector<std::string> assumed = render::assumptions_of(w.options);
  assumed.front() = runtime_name(w.options);
  section.emplace_back(Paragraph{
      .text = fmt::format("Assumes {}, and that each user sends {} tokens, reads {} and sends "
                          "again at once. Memory: by rule. Times: estimated.",
                          joined(assumed), w.prompt_tokens(), w.new_tokens)});
  section.emplace_back(Paragraph{.text = fmt::format("Prices: {}.", all.price_source)});
  return section;
}

void add_choice(const Rentals& all, const char* title, const Rental& r, Section& section) {
  const std::vector<std::string> providers = r.cost.value_or(Quote{}).providers;
  section.emplace_back(
      Paragraph{.text = fmt::format("{}: {}{}", title, in_words(all, r),
                                    providers.empty() ? "" : " at " + joined(providers, " and ")),
                .tone = r.is_close() ? Tone::warning : Tone::good});
  if (r.close_in_time) {
    section.emplace_back(remark(
        fmt::format("It meets the time only within our error: {} ms, and likely {} to {}.",
                    format_figure(r.token.median_ms), format_figure(r.token.low_ms.value_or(0)),
                    format_figure(r.token.high_ms.value_or(0)))));
  }
  if (r.close_in_memory) section.emplace_back(remark("It holds the users only within our error."));
  if (!r.caveat.empty()) section.emplace_back(remark(r.caveat));
  section.emplace_back(Command{r.command});
}

Section plan_verdict(const Rentals& all) {
  if (all.results.empty()) return {Paragraph{.text = "NOTHING SERVES THIS", .tone = Tone::bad}};
  Section section;
  add_choice(all, all.results[0].cost ? "CHEAPEST" : "FEWEST CARDS", all.results[0], section);
  return section;
}

Section plan_alternatives(const Rentals& all) {
  Section section;
  if (all.with_margin) add_choice(all, "WITH A MARGIN", *all.with_margin, section);
  if (const auto& failed = all.nearest_failure) {
    section.emplace_back(Paragraph{.text = fmt::format("The nearest {}set-up fails ({}): {}.",
                                                       all.results.empty() ? "" : "cheaper ",
                                                       in_words(all, *failed), failed->failure)});
  }
  return section;
}

Section plan_figures(const Rentals& all, Units units) {
  if (all.results.empty()) return {};
  const Rental& r = all.results[0];
  Figures figures;
  if (const auto million = r.cost_per_million_tokens(); million && r.cost) {
    figures.push_back({"Cost in all", money(all, r.cost->cost_per_hour) + " an hour",
                       fmt::format(", or {} for a million new tokens", money(all, *million))});
  }
  figures.push_back({"Speed", format_figure(r.token.median_ms) + " ms a token",
                     fmt::format(" for each user; the first after {} ms (estimated)",
                                 format_figure(r.first_token_ms))});
  figures.push_back(
      {"Memory for", counted(r.room_each * r.replicas, "user"),
       fmt::format(", though the speed is for {}; each card has {} of weights and {} of KV cache",
                   all.users, format_size(r.weights_bytes, units),
                   format_size(r.kv_pool_bytes, units))});
  const StackedBar card{.name = "Each " + r.gpu,
                        .parts = {part_of(Category::weights, r.weights_bytes),
                                  part_of(Category::kv_cache, r.kv_pool_bytes)},
                        .capacity_bytes = r.capacity_bytes,
                        .total = "the rest is activations, and vLLM's margin"};
  return {figures, StackedBars{.bars = {card}, .units = units}};
}

Section plan_table(const Rentals& all) {
  if (all.results.empty()) return {};
  const std::span shown(all.results.data(), std::min(most_rentals_shown, std::ssize(all.results)));
  Table table{.columns = {{.title = "Servers x cards", .align = Align::left},
                          {.title = "dtype", .align = Align::left},
                          {.title = "room"},
                          {.title = "ms/token"},
                          {.title = "ms/first"},
                          {.title = "an hour"},
                          {.title = "1M tok"}}};
  for (const Rental& r : shown) {
    const auto million = r.cost_per_million_tokens();
    table.rows.push_back(
        {{.text = fmt::format("{} x {} {}{}", r.replicas, r.gpus(), r.gpu,
                              r.borrows_curves ? "*" : "")},
         {.text = dtype_words(r.dtype, all.stored_as)},
         {.text = fmt::format("{}{}", r.close_in_memory ? "~" : "", r.room_each * r.replicas),
          .tone = r.close_in_memory ? Tone::warning : Tone::plain},
         {.text = (r.close_in_time ? "~" : "") + format_figure(r.token.median_ms),
          .tone = r.close_in_time ? Tone::warning : Tone::plain},
         {.text = format_figure(r.first_token_ms)},
         {.text = r.cost ? money(all, r.cost->cost_per_hour) : "no price"},
         {.text = million ? money(all, *million) : "-"}});
  }
  Section section = {
      table, remark("Room: the users that the KV caches hold. A token's time counts other users' "
                    "prompts; the first token's is on an idle server. Tokens are new ones.")};
  const auto add_if = [&](auto applies, const char* text) {
    if (std::ranges::any_of(shown, applies)) section.emplace_back(remark(text));
  };
  add_if(&Rental::is_close, "~ Meets the target only within our error.");
  add_if(&Rental::borrows_curves, "* Timed by a sibling card's curves, and not validated.");
  add_if([](const Rental& r) { return r.dtype >= Dtype::int8 && r.dtype != Dtype::stored; },
         "Quantised weights may cost quality, which is not measured here.");
  std::map<std::string, std::set<std::string>> links;
  for (const Rental& r : shown) {
    if (!r.link.empty()) links[r.link].insert(r.gpu);
  }
  for (const auto& [link, cards] : links) {
    section.emplace_back(remark(
        fmt::format("Assumes {} between a server's cards: {}.", link, fmt::join(cards, ", "))));
  }
  if (shown.size() < all.results.size()) {
    section.emplace_back(
        remark(fmt::format("--format csv has all {}, each with its command.", all.results.size())));
  }
  return section;
}

Section plan_chart(const Rentals& all) {
  Curve sure{.name = "serves", .style = Curve::Style::dots};
  Curve close{.name = "only within our error", .style = Curve::Style::dots};
  double dearest = 0;
  for (const Rental& r : all.results) {
    // Those that cost many times the least would squeeze the choice into a corner.
    if (!r.cost || r.cost->cost_per_hour > 5 * all.results[0].cost.value_or(Quote{}).cost_per_hour)
      continue;
    dearest = r.cost->cost_per_hour;
    (r.is_close() ? close : sure).points.push_back({r.token.median_ms, dearest, in_words(all, r)});
  }
  if (dearest == 0) return {};
  Chart chart{.title = "Cost against the time a token",
              .x_label = "ms a token, estimated",
              .y_label = all.currency.empty() ? "cost an hour" : all.currency + " an hour",
              .curves = {sure}};
  if (!close.points.empty()) chart.curves.push_back(close);
  if (const auto& ms = all.token_ms) {
    chart.curves.push_back(
        {.name = "target", .style = Curve::Style::limit, .points = {{*ms, 0}, {*ms, dearest}}});
  }
  return {chart};
}

}  // namespace

Document plan_report(const Rentals& rentals, Units units) {
  return {plan_heading(rentals),      plan_verdict(rentals), plan_figures(rentals, units),
          plan_alternatives(rentals), plan_basis(rentals),   plan_table(rentals),
          plan_chart(rentals)};
}

std::string plan_as_json(const Rentals& all) {
  OrderedJson failure;
  if (all.nearest_failure) {
    failure = rental_entry(*all.nearest_failure);
    failure["reason"] = all.nearest_failure->failure;
  }
  return readable_json(
      {{"format", "memprof.plan"},
       {"version", 1},
       {"model", all.model},
       {"runtime", runtime_key(all.workload.options)},
       {"runtime_version", all.workload.options.runtime_version.value_or("")},
       {"users", all.users},
       {"context", all.workload.context},
       {"new_tokens", all.workload.new_tokens},
       {"token_time_ms", all.token_ms ? OrderedJson(*all.token_ms) : OrderedJson()},
       {"prices", all.price_source},
       {"currency", all.currency.empty() ? OrderedJson() : OrderedJson(all.currency)},
       {"notes", all.notes},
       {"results", rental_entries(all)},
       {"with_margin", all.with_margin ? rental_entry(*all.with_margin) : OrderedJson()},
       {"nearest_failure", failure}});
}

std::string plan_as_csv(const Rentals& rentals) {
  return csv_of(rentals.model, rental_entry({}), rental_entries(rentals));
}

}  // namespace memprof::render

// A plan as JSON and CSV.
#include <nlohmann/json.hpp>

#include "cli/render/formats/markup.hpp"
#include "cli/render/plan/plan.hpp"
#include "cli/render/plan/words.hpp"
#include "profile/names.hpp"
#include "profile/runs.hpp"

namespace memprof::render {
namespace {

OrderedJson only_if(bool is_known, OrderedJson value) {
  return is_known ? std::move(value) : OrderedJson();
}
OrderedJson text_or_null(const std::string& text) { return only_if(!text.empty(), text); }
OrderedJson number_or_null(std::optional<double> number) {
  return only_if(number.has_value(), number.value_or(0));
}

OrderedJson rental_row(const Rental& r) {
  const traffic::Latencies found = r.latencies.value_or(traffic::Latencies{});
  const RunnerOptions& options = r.workload.options;
  const auto timed = [&](double value) { return only_if(r.latencies.has_value(), value); };
  return {{"gpu", r.gpu},
          {"dtype", name_of(r.workload.dtype)},
          {"tp", options.tp},
          {"replicas", r.replicas},
          {"gpus", r.gpus() * r.replicas},
          {"users", only_if(r.users_each > 0, r.users_each * r.replicas)},
          {"token_ms", timed(found.token_ms)},
          {"first_token_ms", timed(found.first_token_ms)},
          {"tokens_per_s", timed(r.tokens_per_s)},
          {"cost_per_hour", only_if(r.cost.has_value(), r.cost.value_or(Quote{}).cost_per_hour)},
          {"cost_per_million_tokens", number_or_null(r.cost_per_million_tokens())},
          {"command", r.command},
          {"token_low_ms", timed(r.token_low_ms)},
          {"token_high_ms", timed(std::max(found.token_ms, r.cautious.token_ms))},
          {"time_source", name_of(TimeSource::estimated)},
          {"within_error", r.failure.empty() && !r.risk.empty()},
          {"borrows_curves", r.borrows_curves},
          {"room_for_users", r.room_each * r.replicas},
          {"kv_pool_bytes", std::max<std::int64_t>(0, r.kv_pool_bytes)},
          {"providers", r.cost.value_or(Quote{}).providers()},
          {"link", text_or_null(r.link)},
          {"caveat", text_or_null(r.caveat)},
          {"pp", options.pp},
          {"dp", options.dp},
          {"ep", options.ep},
          {"runtime", runtime_key(options)},
          {"kv_dtype", name_of(options.kv_dtype)},
          {"first_token_high_ms", timed(std::max(found.first_token_ms, r.cautious.first_token_ms))},
          {"preempted_share", timed(found.preempted_share)}};
}

OrderedJson rental_entry(const std::optional<Rental>& rental) {
  if (!rental) return nullptr;
  OrderedJson entry = rental_row(*rental);
  entry["machines"] = OrderedJson::array();
  for (const RentedMachines& alike : rental->machines) {
    entry["machines"].push_back({{"count", alike.count},
                                 {"gpus", alike.gpus},
                                 {"provider", text_or_null(alike.provider)},
                                 {"commands", alike.commands}});
  }
  if (!rental->failure.empty() || !rental->risk.empty())
    entry["reason"] = rental->failure.empty() ? rental->risk : rental->failure;
  return entry;
}

OrderedJson headroom_entry(const Rentals& all) {
  if (all.results.empty()) return nullptr;
  OrderedJson by_load = OrderedJson::array();
  for (const auto& [amount, found] : all.headroom.by_load)
    by_load.push_back(
        {{"load", amount}, {"token_ms", found.token_ms}, {"first_token_ms", found.first_token_ms}});
  return {{"most_load", all.headroom.amount}, {"limit", all.headroom.limit}, {"by_load", by_load}};
}

}  // namespace

std::string plan_as_json(const Rentals& all) {
  OrderedJson results = OrderedJson::array();
  for (const Rental& rental : all.results) results.push_back(rental_entry(rental));
  const traffic::Load& load = all.load;
  const RunnerOptions& options =
      (all.results.empty() ? all.workload : all.results[0].workload).options;
  return readable_json(
      {{"format", "memprof.plan"},
       {"version", 1},
       {"model", all.model},
       {"runtime", runtime_key(options)},
       {"runtime_version", options.runtime_version.value_or("")},
       {"users", only_if(load.users > 0, load.users)},
       {"think_time_s", only_if(load.users > 0, load.think_ms / 1e3)},
       {"requests_per_second", only_if(load.users == 0, load.requests_per_s)},
       {"context", all.workload.context},
       {"prompt_tokens", std::llround(load.mean(&traffic::Lengths::prompt))},
       {"new_tokens", std::llround(load.mean(&traffic::Lengths::reply))},
       {"shared_prefix", load.shared_prefix},
       {"token_time_ms", number_or_null(all.targets.token_ms)},
       {"first_token_time_ms", all.targets.first_token_ms},
       {"percentile", all.targets.percentile},
       {"prices", all.prices.source},
       {"prices_date", text_or_null(all.prices.date)},
       {"currency", text_or_null(all.prices.currency)},
       {"notes", all.notes},
       {"results", results},
       {"alternative", rental_entry(all.alternative)},
       {"with_margin", all.alternative && !results.empty() ? results[0] : OrderedJson()},
       {"nearest_failure", rental_entry(all.nearest_failure)},
       {"headroom", headroom_entry(all)},
       {"doubled", rental_entry(all.doubled)}});
}

std::string plan_as_csv(const Rentals& all) {
  OrderedJson rows = OrderedJson::array();
  for (const Rental& rental : shown_rentals(all)) rows.push_back(rental_row(rental));
  return csv_of(all.model, rental_row({}), rows);
}

}  // namespace memprof::render

#include "models/questions/rent/rent.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/units.hpp"
#include "models/footprint/footprint.hpp"
#include "models/questions/rent/ranking.hpp"
#include "models/questions/rent/setups.hpp"
#include "models/runtimes/options.hpp"
#include "profile/runs.hpp"

namespace memprof {
namespace {

constexpr std::size_t usual_rows = 10;
/// Of many cards, those are shown that cost up to so many times the least.
constexpr double dearest_row = 4;
/// A card's further set-ups are shown up to so many times the cost of its first.
constexpr double dearest_further_row = 2;
/// A server loads at least this share of a checkpoint's matrices.
constexpr double least_loaded_share = 0.9;
constexpr double seconds_an_hour = 3600;

using Models = std::vector<std::unique_ptr<LoadedModel>>;

std::vector<std::string> priced_cards(const Prices& prices, std::vector<std::string>& notes) {
  std::vector<std::string> priced;
  std::vector<std::string> unpriced;
  for (const Gpu& gpu : gpu_catalogue()) {
    if (quote(prices, gpu.key, 1, 1)) {
      priced.push_back(gpu.key);
    } else if (gpu.is_usual) {
      unpriced.push_back(gpu.key);
    }
  }
  if (!unpriced.empty() && unpriced.size() < priced.size())
    notes.push_back(fmt::format("Left out, with no price: {}.", joined(unpriced)));
  return priced;
}

Request checked(Request request) {
  if (request.contexts.size() > 1) throw InputError("plan takes one --context");
  const RuntimeModule& runtime = runtime_of(request.options);
  if (!runtime.has_pool)
    throw InputError("plan is for --runtime " + joined(runtimes_taking({"--pp"}), " or "));
  if (request.options.enforce_eager.value_or(false))
    throw InputError(
        fmt::format("plan cannot predict {}'s times without graphs; leave out --enforce-eager, or "
                    "the flag that turns them off",
                    runtime.name));
  request.engine = EngineChoice::builtin;
  request.new_tokens = 1;
  return request;
}

/// One for each engine that takes the model.
Models load_models(const RentalRequest& asked, const Request& request, bool has_tower,
                   std::vector<std::string>& notes) {
  const RuntimeModule& first = runtime_of(request.options);
  std::vector<const RuntimeModule*> engines = {&first};
  for (const RuntimeModule& other : runtimes()) {
    if (asked.tries_runtimes && other.has_pool && &other != &first) engines.push_back(&other);
  }
  Models models;
  for (const RuntimeModule* engine : engines) {
    Request own = request;
    if (engine != &first) choose_runtime(own.options, engine->keys[0]);
    if (has_tower && *engine->text_only_setting != 0 && request.arguments.empty()) {
      own.options.settings[engine->text_only_setting] = "true";
      notes.push_back(
          fmt::format("WARNING: this plan is for text alone (--{}). To take images, {} needs more; "
                      "give its command after -- to plan for that.",
                      engine->text_only_setting, engine->name));
    }
    try {
      models.push_back(load_model(own));
    } catch (const InputError& error) {
      if (engine == &first) throw;
      notes.push_back(fmt::format("{} is left out: {}.", engine->name, error.what()));
    }
  }
  return models;
}

/// Those that a machine can hold, and whose cards hold the weights. If none do, the largest.
std::deque<Candidate> candidates_of(const RentalRequest& asked, const Demand& demand,
                                    const Models& models) {
  std::vector<std::pair<const LoadedModel*, Workload>> setups;
  std::map<Dtype, double> weights;
  for (const auto& model : models) {
    for (const Workload& workload : setups_of(asked, *model)) {
      setups.emplace_back(model.get(), workload);
      if (!weights.contains(workload.dtype))
        weights[workload.dtype] =
            weight_bytes(*model->spec(), model->spec()->stored && !is_quantized(workload.dtype)
                                             ? Dtype::stored
                                             : workload.dtype);
    }
  }
  // Of those that cost the same: the one that loses least quality, and then the smallest server.
  std::ranges::stable_sort(setups, {}, [](const auto& setup) {
    const Workload& w = setup.second;
    return std::tuple(is_quantized(w.dtype), w.options.kv_dtype, w.options.gpus(), -w.options.tp);
  });
  std::deque<Candidate> candidates;
  std::optional<Candidate> roomiest;
  double most_room = 0;
  for (const auto& [model, workload] : setups) {
    for (const Gpu& gpu : model->predictor.cards) {
      const std::int64_t gpus = workload.options.gpus();
      if (asked.degrees.empty() && !quote(asked.prices, gpu.key, gpus, 1) &&
          quote(asked.prices, gpu.key, 1, 1))
        continue;
      const double room = real(gpus * gpu.capacity_bytes) / weights[workload.dtype];
      if (room > least_loaded_share) candidates.emplace_back(asked, demand, *model, gpu, workload);
      if (room <= most_room) continue;
      most_room = room;
      roomiest.emplace(asked, demand, *model, gpu, workload);
    }
  }
  if (candidates.empty() && roomiest) candidates.push_back(*roomiest);
  return candidates;
}

/// The cheapest set-up of each card, and where few cards are asked about, some others.
std::vector<Choice> rows_of(const RentalRequest& asked, const Ranking& ranking, double amount,
                            std::size_t cards) {
  const std::size_t rows = std::max(usual_rows, asked.request.gpus.size());
  const auto layout = [](const Choice& one) {
    const Workload& w = one.candidate->workload();
    return std::tuple(w.dtype, w.options.tp, w.options.pp, w.options.dp);
  };
  return ranking.cheapest(amount, Outlook::cautious, rows, [&](const Choice& next, auto earlier) {
    if (cards > rows && !earlier.empty() &&
        next.rank().first > dearest_row * earlier[0].rank().first)
      return false;
    std::size_t alike = 0;
    for (const Choice& row : earlier) {
      if (row.candidate->gpu().key != next.candidate->gpu().key) continue;
      const bool is_dear = asked.degrees.empty() && asked.request.dtypes.size() < 2 &&
                           next.rank().first > dearest_further_row * row.rank().first;
      if (is_dear || layout(row) == layout(next) || ++alike >= rows / cards) return false;
    }
    return true;
  });
}

void choose(const RentalRequest& asked, const Ranking& ranking, std::size_t cards,
            Rentals& rentals) {
  const double amount = rentals.load.amount();
  const auto rental_of = [&](const Choice& one) {
    return one.candidate->rental(amount, one.replicas);
  };
  const std::vector<Choice> rows = rows_of(asked, ranking, amount, cards);
  for (const Choice& row : rows) {
    // A cautious trial at a larger load has passed, so a miss of this one is noise.
    Rental& rental = rentals.results.emplace_back(rental_of(row));
    rental.risk.clear();
  }
  std::optional<Rank> best;
  if (!rows.empty()) {
    best = rows[0].rank();
    rentals.headroom = rows[0].candidate->headroom(amount, rows[0].replicas);
    for (const Choice& one :
         ranking.cheapest(2 * amount, Outlook::cautious, 1, [](auto&&...) { return true; }))
      rentals.doubled = one.candidate->rental(2 * amount, one.replicas);
  }
  const auto is_cheaper = [&](const Choice& one, auto) {
    return !best || (std::isinf(best->first) ? one.rank() < *best : one.rank().first < best->first);
  };
  for (const Choice& one : ranking.cheapest(amount, Outlook::likely, 1, is_cheaper)) {
    Rental rental = rental_of(one);
    if (rental.risk.empty()) rental.risk = "it misses them at a load close to this one";
    (rental.failure.empty() ? rentals.alternative : rentals.nearest_failure) = rental;
    best = one.rank();
  }
  if (best) {
    const auto nearest =
        rentals.nearest_failure ? std::nullopt : ranking.nearest_below(amount, *best);
    if (nearest) rentals.nearest_failure = rental_of(*nearest);
  } else if (!ranking.candidates.empty()) {
    rentals.nearest_failure =
        rental_of({&*std::ranges::max_element(ranking.candidates, {}, &Candidate::nearness), 1});
  }
  if (rentals.nearest_failure && rentals.nearest_failure->failure.empty())
    rentals.nearest_failure.reset();
}

}  // namespace

std::optional<double> Rental::cost_per_million_tokens() const {
  if (!cost || tokens_per_s <= 0) return std::nullopt;
  return cost->cost_per_hour / (tokens_per_s * seconds_an_hour) * 1e6;
}

const RuntimeModule& rented_runtime() {
  return *std::ranges::find_if(runtimes(), &RuntimeModule::has_pool);
}

Rentals find_rentals(const RentalRequest& asked,
                     const std::function<void(const Progress&)>& on_progress) {
  std::vector<std::string> notes = asked.prices.notes;
  Request request = checked(asked.request);
  const std::unique_ptr<LoadedModel> as_asked = load_model(request);
  const Demand demand =
      demand_of(asked.traffic, as_asked->workloads[0].context, !request.contexts.empty(), notes);
  request.contexts = {demand.context};
  if (request.gpus.empty()) request.gpus = priced_cards(asked.prices, notes);
  const Models models =
      load_models(asked, request, as_asked->info.vision_parameters.has_value(), notes);
  const LoadedModel& first = *models[0];
  notes.insert(notes.begin(), first.notes.begin(), first.notes.end());
  Rentals rentals{.model = first.info.name,
                  .load = demand.load,
                  .targets = demand.targets,
                  .workload = first.workloads[0],
                  .prices = asked.prices,
                  .notes = notes,
                  .stored_as = first.info.stored_as};

  std::deque<Candidate> candidates = candidates_of(asked, demand, models);
  Progress progress{.total_runs = std::ssize(candidates), .run = "trying set-ups"};
  std::vector<InputError> refusals;
  const auto start = [&](Candidate& candidate) {
    progress.step = candidate.gpu().key;
    on_progress(progress);
    if (candidate.has_started()) return;
    ++progress.finished_runs;
    try {
      candidate.start();
    } catch (const InputError& error) {
      refusals.push_back(error);
    }
  };
  choose(asked, {candidates, start}, first.predictor.cards.size(), rentals);
  if (!refusals.empty() && std::ranges::none_of(candidates, [](const Candidate& one) {
        return one.nearness().first > 0;
      }))
    throw InputError(refusals[0]);
  return rentals;
}

}  // namespace memprof

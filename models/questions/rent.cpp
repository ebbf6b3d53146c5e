#include "models/questions/rent.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "base/bisect.hpp"
#include "base/units.hpp"
#include "models/footprint/shard.hpp"
#include "models/questions/sizer.hpp"
#include "models/runtimes/options.hpp"
#include "profile/runs.hpp"

namespace memprof {
namespace {

/// A step is made no larger than this so that prompts do not queue.
constexpr std::int64_t largest_step_tokens = 32768;

/// A reply is by default this much shorter than the context.
constexpr std::int64_t contexts_to_a_reply = 8;

double cost_or_most(const Rental& rental) {
  return rental.cost ? rental.cost->cost_per_hour : std::numeric_limits<double>::infinity();
}

auto rank_of(const Rental& r) {
  return std::tuple(cost_or_most(r), r.gpus() * r.replicas, r.token.median_ms);
}

/// One card, dtype and degree, with any number of replicas.
class Candidate {
 public:
  Candidate(const RentalRequest& asked, const LoadedModel& model, const Gpu& gpu, Workload workload)
      : asked_(asked),
        workload_(std::move(workload)),
        curves_(curves_of(gpu, workload_.options.tp)),
        target_(model.start(gpu, {})) {}

  /// With the fewest replicas that serve; or else one for each user, if such a server starts.
  Rental fewest(bool with_margin) const {
    const std::int64_t each = last_fitting(1, asked_.users, [&](std::int64_t users) {
      const Rental rental = server(users);
      return rental.failure.empty() && !(with_margin && rental.is_close());
    });
    if (each > 0) return with(divide_up(asked_.users, each));
    return with(server(1).reach > 0 ? asked_.users : 1);
  }

  /// With the most replicas that cost less than that.
  std::optional<Rental> cheaper_than(double cost, std::int64_t most) const {
    const std::int64_t replicas = last_fitting(1, most, [&](std::int64_t count) {
      const auto found = price(count);
      return found && found->cost_per_hour < cost;
    });
    if (replicas == 0) return std::nullopt;
    return with(divide_up(asked_.users, divide_up(asked_.users, replicas)));
  }

 private:
  std::optional<Quote> price(std::int64_t replicas) const {
    return quote(asked_.prices, curves_.gpu.key, workload_.options.gpus(), replicas);
  }

  Rental with(std::int64_t replicas) const {
    const std::int64_t each = divide_up(asked_.users, replicas);
    Rental rental = server(each);
    rental.replicas = replicas;
    rental.tokens_per_s *= real(asked_.users) / real(each);
    rental.cost = price(replicas);
    return rental;
  }

  /// Started for just its users, and with a larger step where the usual one would make them queue.
  Outcome start(std::int64_t users) const {
    Workload workload = workload_;
    workload.batch = users;
    RunnerOptions& options = workload.options;
    options.max_num_seqs = options.max_num_seqs.value_or(divide_up(users, options.dp));
    Outcome outcome = target_.size(workload, {.purpose = Purpose::answer});
    if (options.prefill_chunk) return outcome;
    for (Workload served = outcome.pool.value_or(Pool{}).served;
         served.options.prefill_chunk < largest_step_tokens;) {
      const std::int64_t step = served.options.prefill_chunk.value_or(1);
      if (step >= options.max_num_seqs && running_users(served) >= real(served.batch)) break;
      options.prefill_chunk = served.options.prefill_chunk = 2 * step;
    }
    return options.prefill_chunk ? target_.size(workload, {.purpose = Purpose::answer}) : outcome;
  }

  Rental server(std::int64_t users) const {
    const Outcome outcome = start(users);
    const Run& run = outcome.run;
    const Pool pool = outcome.pool.value_or(Pool{});
    const Finding* caveat = find_finding(run, "unchecked_rules");
    const std::int64_t served = outcome.users.value_or(0);
    Rental rental{.gpu = curves_.gpu.key,
                  .dtype = workload_.dtype,
                  .tp = workload_.options.tp,
                  .pp = workload_.options.pp,
                  .dp = workload_.options.dp,
                  .ep = workload_.options.ep,
                  .users_each = users,
                  .room_each = static_cast<std::int64_t>(pool.users),
                  .weights_bytes = run.memory.weights_bytes.value_or(0),
                  .kv_pool_bytes = pool.bytes,
                  .capacity_bytes = curves_.gpu.capacity_bytes,
                  .command = command_for(asked_.request, outcome.deployment.value_or(Deployment{})),
                  .borrows_curves = !curves_.sibling.empty(),
                  .link = workload_.options.tp > 1 ? curves_.link : "",
                  .caveat = caveat != nullptr ? caveat->text : ""};
    if (rental.pp > 1 || rental.dp > 1) {
      rental.caveat += rental.caveat.empty() ? "" : " ";
      rental.caveat += "Its times leave out what passes between stages and between replicas.";
    }
    if (served == 0) {
      rental.failure = run.error.value_or("");
      return rental;
    }
    rental.reach = real(served) / real(users);
    rental.close_in_memory =
        pool.is_close || verdict_of(run) == Verdict::too_close || pool.users < real(users);
    time(rental, *pool.share, pool.served);
    if (served < users) {
      rental.failure =
          rental.room_each < users
              ? fmt::format("a server holds {} of its {} users", rental.room_each, users)
              : fmt::format("--max-num-seqs lets a server run {} of its {} users", served, users);
    }
    return rental;
  }

  void time(Rental& rental, const ModelSpec& share, Workload workload) const {
    const auto predict = [&](const Schedule& schedule, double steps) {
      Timing timing = predict_time(schedule.steps, typical_host(), curves_, std::nullopt);
      return Timing{.source = timing.source,
                    .median_ms = timing.median_ms / steps,
                    .low_ms = timing.low_ms.value_or(0) / steps,
                    .high_ms = timing.high_ms.value_or(0) / steps};
    };
    const double steps = real(workload.new_tokens);
    // The workload is one replica's.
    const double running = running_users(workload) * real(rental.users_each) / real(workload.batch);
    rental.token = predict(schedule_users(share, workload, curves_), steps);
    workload.batch = 1;
    rental.first_token_ms =
        predict(schedule_prefill(share, workload, curves_, Launcher::graphs), 1).median_ms;
    const double request_ms = rental.first_token_ms + steps * rental.token.median_ms;
    rental.tokens_per_s = 1e3 * running * steps / request_ms;
    rental.reach = std::min(rental.reach, running / real(rental.users_each));
    if (running < real(rental.users_each)) {
      rental.failure = fmt::format(
          "prompts would queue, since they come faster than steps of {} tokens "
          "(--max-num-batched-tokens) take them",
          workload.options.prefill_chunk.value_or(0));
    }
    if (!asked_.token_ms) return;
    rental.close_in_time = rental.token.high_ms > *asked_.token_ms;
    rental.reach = std::min(rental.reach, *asked_.token_ms / rental.token.median_ms);
    if (rental.token.median_ms > *asked_.token_ms) {
      rental.failure =
          fmt::format("a token takes {} ms with {} on a server",
                      format_figure(rental.token.median_ms), counted(rental.users_each, "user"));
    }
  }

  const RentalRequest& asked_;
  Workload workload_;
  CardCurves curves_;
  Target target_;
};

Request completed(const RentalRequest& asked, std::vector<std::string>& notes) {
  Request request = asked.request;
  check_range("--users", asked.users, 1, most_batch);
  if (request.contexts.size() > 1) throw InputError("plan takes one --context");
  if (asked.token_ms.value_or(1) <= 0) throw InputError("--token-time must be above 0");
  const RuntimeModule& runtime = runtime_of(request.options);
  if (!runtime.has_pool)
    throw InputError("plan is for --runtime " + joined(runtimes_taking({"--pp"}), " or "));
  if (request.options.enforce_eager.value_or(false))
    throw InputError(fmt::format(
        "plan cannot predict {}'s times without graphs; leave out --enforce-eager", runtime.name));
  request.engine = EngineChoice::builtin;
  request.new_tokens = 1;
  const std::unique_ptr<LoadedModel> model = load_model(request);
  request.new_tokens = asked.new_tokens.value_or(
      std::max<std::int64_t>(1, model->workloads[0].context / contexts_to_a_reply));
  if (model->info.vision_parameters && *runtime.text_only_setting != 0 &&
      request.arguments.empty()) {
    request.options.settings[runtime.text_only_setting] = "true";
    notes.push_back(
        fmt::format("WARNING: this plan is for text alone (--{}). To take images, {} needs more; "
                    "give its command after -- to plan for that.",
                    runtime.text_only_setting, runtime.name));
  }
  if (!request.gpus.empty()) return request;
  std::vector<std::string> unpriced;
  for (const Gpu& gpu : gpu_catalogue()) {
    if (quote(asked.prices, gpu.key, 1, 1)) {
      request.gpus.push_back(gpu.key);
    } else if (gpu.is_usual) {
      unpriced.push_back(gpu.key);
    }
  }
  if (!unpriced.empty() && unpriced.size() < request.gpus.size())
    notes.push_back(fmt::format("Left out, with no price: {}.", joined(unpriced)));
  return request;
}

std::vector<Workload> workloads_of(const RentalRequest& asked, const LoadedModel& loaded) {
  const ModelSpec& model = *loaded.spec();
  // Whole experts need not divide.
  ModelSpec sliced = model;
  for (LayerSpec& layer : sliced.layers) {
    if (loaded.request.options.ep) layer.experts.reset();
  }
  std::vector<Workload> by_dtype = loaded.workloads;
  if (asked.tries_fp8 && !model.stored && loaded.workloads[0].dtype != Dtype::fp8)
    by_dtype.emplace_back(loaded.workloads[0]).dtype = Dtype::fp8;
  std::vector<Workload> all;
  for (Workload workload : by_dtype) {
    std::set<std::int64_t> degrees(asked.degrees.begin(), asked.degrees.end());
    const Dtype held =
        model.stored && !is_quantized(workload.dtype) ? Dtype::stored : workload.dtype;
    for (const std::int64_t degree : tp_degrees(sliced, held)) {
      if (asked.degrees.empty() && gpus_in_a_machine % degree == 0) degrees.insert(degree);
    }
    for (const std::int64_t degree : degrees) {
      workload.options.tp = degree;
      check_tp(sliced, held, degree);
      all.push_back(workload);
    }
  }
  return all;
}

}  // namespace

std::optional<double> Rental::cost_per_million_tokens() const {
  if (!cost || tokens_per_s <= 0) return std::nullopt;
  return cost->cost_per_hour / (tokens_per_s * 3600) * 1e6;
}

const RuntimeModule& rented_runtime() {
  return *std::ranges::find_if(runtimes(), &RuntimeModule::has_pool);
}

Rentals find_rentals(const RentalRequest& asked) {
  std::vector<std::string> notes = asked.prices.notes;
  const std::unique_ptr<LoadedModel> owner = load_model(completed(asked, notes));
  const LoadedModel& loaded = *owner;
  notes.insert(notes.begin(), loaded.notes.begin(), loaded.notes.end());
  Rentals rentals{.model = loaded.info.name,
                  .users = asked.users,
                  .workload = loaded.workloads[0],
                  .token_ms = asked.token_ms,
                  .price_source = asked.prices.source,
                  .currency = asked.prices.currency,
                  .notes = notes,
                  .stored_as = loaded.info.stored_as};
  // Each is made again for the second pass, since a large model's description is large.
  const auto for_each_candidate = [&, workloads = workloads_of(asked, loaded)](auto visit) {
    for (const Gpu& gpu : loaded.predictor.cards) {
      const bool priced = quote(asked.prices, gpu.key, 1, 1).has_value();
      for (const Workload& workload : workloads) {
        if (priced && asked.degrees.empty() &&
            !quote(asked.prices, gpu.key, workload.options.gpus(), 1))
          continue;
        visit(Candidate(asked, loaded, gpu, workload));
      }
    }
  };
  const auto offer_failure = [&](const Rental& rental) {
    const auto merit = [](const Rental& r) {
      return std::tuple(r.reach, std::min<std::int64_t>(0, r.kv_pool_bytes), -cost_or_most(r));
    };
    auto& nearest = rentals.nearest_failure;
    if (!rental.failure.empty() && (!nearest || merit(rental) > merit(*nearest))) nearest = rental;
  };
  for_each_candidate([&](const Candidate& candidate) {
    const Rental rental = candidate.fewest(false);
    if (rental.failure.empty()) rentals.results.push_back(rental);
    offer_failure(rental);
  });
  std::ranges::stable_sort(rentals.results, {}, rank_of);
  if (rentals.results.empty()) return rentals;
  rentals.nearest_failure.reset();
  for_each_candidate([&](const Candidate& candidate) {
    const auto cheaper = candidate.cheaper_than(cost_or_most(rentals.results[0]), asked.users);
    if (cheaper) offer_failure(*cheaper);
    if (!rentals.results[0].is_close()) return;
    const Rental sure = candidate.fewest(true);
    auto& best = rentals.with_margin;
    if (sure.failure.empty() && !sure.is_close() && (!best || rank_of(sure) < rank_of(*best)))
      best = sure;
  });
  return rentals;
}

}  // namespace memprof

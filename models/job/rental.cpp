#include "models/job/rental.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "base/bisect.hpp"
#include "base/files.hpp"
#include "base/units.hpp"
#include "models/architecture/shard.hpp"
#include "models/job/plan.hpp"
#include "models/runtimes/cost.hpp"
#include "models/runtimes/traits.hpp"
#include "models/runtimes/vllm_start.hpp"
#include "profile/names.hpp"

namespace memprof {
namespace {

/// A step is made no larger than this so that prompts do not queue.
constexpr std::int64_t largest_step_tokens = 32768;

double cost_or_most(const Rental& rental) {
  return rental.cost ? rental.cost->cost_per_hour : std::numeric_limits<double>::infinity();
}

auto rank_of(const Rental& r) {
  return std::tuple(cost_or_most(r), r.tp * r.replicas, r.token.median_ms);
}

/// What `vllm serve` takes for the model.
std::string served_name(const RentalRequest& asked, const ModelSpec& model, Dtype dtype) {
  if (!vllm_loads_as(model, dtype))
    return fmt::format("YOUR-{}-CHECKPOINT", dtype == Dtype::int8   ? "W8A8"
                                             : dtype == Dtype::int4 ? "GPTQ"
                                                                    : "UNQUANTISED");
  const Request& request = asked.request;
  std::string name = request.model_name.empty() ? request.model : request.model_name;
  if (const Preset* preset = find_preset(name); preset != nullptr && !is_file(name)) {
    name = preset->hub_id;
  } else if (request.model_name.empty() && is_file(name)) {
    const std::filesystem::path file = std::filesystem::absolute(name).lexically_normal();
    name = file.filename() == "config.json" ? file.parent_path() : "YOUR-CHECKPOINT";
  }
  return shell_word(name) + (asked.revision ? " --revision " + shell_word(*asked.revision) : "");
}

/// One card, dtype and degree, with any number of replicas.
class Candidate {
 public:
  Candidate(const RentalRequest& asked, const ModelSpec& model, const Gpu& gpu,
            const Workload& workload)
      : asked_(asked),
        workload_(workload),
        curves_(curves_of(gpu)),
        model_(load_in_vllm(model, workload, gpu)),
        name_(served_name(asked, model, workload.dtype)) {}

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
    return quote(asked_.prices, curves_.gpu.key, workload_.options.tp, replicas);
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
  Workload workload_for(std::int64_t users) const {
    Workload workload = workload_;
    workload.batch = users;
    RunnerOptions& options = workload.options;
    options.max_num_seqs = options.max_num_seqs.value_or(users);
    if (options.prefill_chunk) return workload;
    Workload tried = workload;
    for (std::int64_t step = vllm_defaults(workload, curves_.gpu).prefill_chunk.value_or(1);
         step < largest_step_tokens; options.prefill_chunk = step *= 2) {
      tried.options.prefill_chunk = step;
      if (step >= options.max_num_seqs && running_users(tried) >= real(users)) break;
    }
    return workload;
  }

  Rental server(std::int64_t users) const {
    Workload workload = workload_for(users);
    const VllmStart start = start_vllm(model_, workload, curves_.gpu);
    Rental rental{
        .gpu = curves_.gpu.key,
        .dtype = workload.dtype,
        .tp = workload.options.tp,
        .users_each = users,
        .room_each = static_cast<std::int64_t>(start.pool_users),
        .weights_bytes = model_.weights_bytes,
        .kv_pool_bytes = start.pool_bytes,
        .capacity_bytes = curves_.gpu.capacity_bytes,
        .command = "vllm serve " + name_ + " " + joined(vllm_flags(model_, workload), " "),
        .borrows_curves = !curves_.sibling.empty(),
        .link = workload.options.tp > 1 ? curves_.link : "",
        .caveat = start.caveat};
    if (model_.share.vision_parameters > 0) rental.command += " --language-model-only";
    if (!start.refusal.empty()) {
      rental.failure = "vLLM would not start: " + start.refusal;
      return rental;
    }
    rental.reach = real(start.users()) / real(users);
    rental.close_in_memory =
        start.safer_utilization ||
        start.pool_users * (1 - real(vllm_pool_error_bytes) / real(start.pool_bytes)) < real(users);
    workload.dtype = model_.dtype;
    workload.options = start.options;
    time(rental, workload);
    if (start.users() < users) {
      rental.failure =
          rental.room_each < users
              ? fmt::format("a server holds {} of its {} users", rental.room_each, users)
              : fmt::format("--max-num-seqs lets a server run {} of its {} users", start.users(),
                            users);
    }
    return rental;
  }

  void time(Rental& rental, Workload workload) const {
    const auto predict = [&](const Schedule& schedule, double steps) {
      Timing timing = predict_time(schedule.steps, typical_host(), curves_, std::nullopt);
      return Timing{.source = timing.source,
                    .median_ms = timing.median_ms / steps,
                    .low_ms = timing.low_ms.value_or(0) / steps,
                    .high_ms = timing.high_ms.value_or(0) / steps};
    };
    const double steps = real(workload.new_tokens);
    const double running = running_users(workload);
    rental.token = predict(schedule_users(model_.share, workload, curves_), steps);
    workload.batch = 1;
    rental.first_token_ms =
        predict(schedule_prefill(model_.share, workload, curves_, Launcher::graphs), 1).median_ms;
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
  VllmModel model_;
  std::string name_;
};

Request completed(const RentalRequest& asked, std::vector<std::string>& notes) {
  Request request = asked.request;
  check_range("--users", asked.users, 1, most_batch);
  if (request.contexts.size() != 1) throw InputError("plan takes one --context");
  if (asked.token_ms.value_or(1) <= 0) throw InputError("--token-time must be above 0");
  if (!sizes_pool(request.options)) throw InputError("plan is for --runtime vllm");
  if (request.options.enforce_eager.value_or(false))
    throw InputError("plan cannot predict vLLM's times without graphs; leave out --enforce-eager");
  request.new_tokens =
      asked.new_tokens.value_or(std::max<std::int64_t>(1, request.contexts[0] / 8));
  request.engine = EngineChoice::builtin;
  if (!request.gpus.empty()) return request;
  std::vector<std::string> unpriced;
  for (const Gpu& gpu : gpu_catalogue()) {
    (quote(asked.prices, gpu.key, 1, 1) ? request.gpus : unpriced).push_back(gpu.key);
  }
  if (!unpriced.empty() && unpriced.size() < request.gpus.size())
    notes.push_back(fmt::format("Left out, with no price: {}.", joined(unpriced)));
  return request;
}

std::vector<Workload> workloads_of(const RentalRequest& asked, const Plan& plan) {
  const ModelSpec& model = *plan.spec();
  std::vector<Workload> by_dtype = plan.workloads;
  if (asked.tries_fp8 && !model.stored) by_dtype.emplace_back(plan.workloads[0]).dtype = Dtype::fp8;
  std::vector<Workload> all;
  for (Workload workload : by_dtype) {
    std::set<std::int64_t> degrees(asked.degrees.begin(), asked.degrees.end());
    const Dtype held =
        model.stored && !is_quantized(workload.dtype) ? Dtype::stored : workload.dtype;
    for (const std::int64_t degree : tp_degrees(model, held)) {
      if (asked.degrees.empty() && 8 % degree == 0) degrees.insert(degree);
    }
    for (const std::int64_t degree : degrees) {
      check_tp(model, held, workload.options.tp = degree);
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

Rentals find_rentals(const RentalRequest& asked) {
  std::vector<std::string> notes = asked.prices.notes;
  const Plan plan = make_plan(completed(asked, notes));
  notes.insert(notes.begin(), plan.notes.begin(), plan.notes.end());
  if (plan.spec()->vision_parameters > 0) {
    notes.emplace_back(
        "WARNING: this plan is for text alone (--language-model-only). To take images, "
        "vLLM needs more, and that can be gigabytes.");
  }
  Rentals rentals{.model = plan.model_name,
                  .users = asked.users,
                  .workload = plan.workloads[0],
                  .token_ms = asked.token_ms,
                  .price_source = asked.prices.source,
                  .currency = asked.prices.currency,
                  .notes = notes,
                  .stored_as = plan.stored_as()};
  // Each is made again for the second pass, since a large model's description is large.
  const auto for_each_candidate = [&, workloads = workloads_of(asked, plan)](auto visit) {
    for (const Gpu& gpu : plan.predictor.cards) {
      const bool priced = quote(asked.prices, gpu.key, 1, 1).has_value();
      for (const Workload& workload : workloads) {
        if (priced && asked.degrees.empty() &&
            !quote(asked.prices, gpu.key, workload.options.tp, 1))
          continue;
        visit(Candidate(asked, *plan.spec(), gpu, workload));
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

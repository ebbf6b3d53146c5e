// Answers JSON lines with the product's own prices, for fit_curves.py, latency.py and served.py.
#include <iostream>

#include "base/json_fields.hpp"
#include "models/footprint/shard.hpp"
#include "models/formats/config.hpp"
#include "models/runtimes/runtime.hpp"
#include "models/runtimes/timing/roofline.hpp"
#include "models/runtimes/timing/schedule.hpp"
#include "models/traffic/deck.hpp"
#include "models/traffic/load.hpp"
#include "profile/run_fields.hpp"
#include "profile/runs.hpp"

namespace memprof {
namespace {

struct Case {
  CardCurves curves;
  /// Prefill, then decode.
  std::array<std::vector<Step>, 2> steps;
  std::array<double, 2> floor_ms{};
};

Gpu card_of(const Json& json) {
  return {.key = json.at("key"),
          .name = json.at("name"),
          .compute_capability = json.at("compute_capability"),
          .multiprocessors = json.at("multiprocessors"),
          .bandwidth_gb_per_s = json.at("bandwidth_gb_per_s"),
          .fp16_tflops = json.at("fp16_tflops"),
          .fp32_tflops = json.at("fp32_tflops")};
}

Json demands(const Json& request) {
  const Gpu gpu = card_of(request.at("card"));
  Json answers = Json::array();
  for (const Json& op : request.at("operators")) {
    const ops::Demand demand = ops::demand_of(ops::read_operator(op), gpu);
    answers.push_back({demand.kind, demand.bytes, demand.flops});
  }
  return answers;
}

Case case_of(const Json& request) {
  const auto workload = from_json_value<Workload>(request.at("workload"));
  const ModelSpec share =
      shard(parse_config(request.at("config").dump()), workload.dtype, workload.options.tp);
  Case made{.curves = curves_of(card_of(request.at("card")))};
  const Launcher launcher =
      request.value("builtin", false) ? Launcher::builtin : launcher_of(workload.options);
  const Ceilings ceilings = listed_ceilings(made.curves.gpu, share, workload.dtype);
  made.steps = {schedule_prefill(share, workload, made.curves, launcher).steps,
                schedule_decode(share, workload, made.curves, launcher).steps};
  made.floor_ms = {floor_ms(prefill_work(share, workload, style_of(workload.options)), ceilings),
                   floor_ms(decode_work(share, workload, style_of(workload.options)), ceilings)};
  return made;
}

Host host_of(const Json& json) {
  return {json.at("call_ms"),
          json.at("step_ms"),
          json.at("sequence_ms"),
          json.at("gpu_low"),
          json.at("gpu_high"),
          json.value("host_spread", Host{}.host_spread),
          1,
          1,
          json.value("recent_share", Host{}.recent_share)};
}

/// A benchmark's users, who all start at once and never pause.
struct ClosedLoop {
  PricedServer server;
  std::int64_t users;
  std::int64_t requests;
  std::vector<traffic::Lengths> sample;

  /// The means of a token's time and of the first's.
  Json times(const Host& host) const {
    const traffic::Server simulated = server.simulated(host);
    traffic::Simulation simulation(simulated, 0);
    traffic::Deck lengths(std::ssize(sample), 1);
    std::int64_t sent = 0;
    for (; sent < users; ++sent) simulation.send(0, sample[lengths.deal()]);
    double token_ms = 0;
    double first_token_ms = 0;
    while (!simulation.is_idle()) {
      for (const traffic::Sequence* one : simulation.advance()) {
        token_ms += one->token_ms();
        first_token_ms += one->first_token_ms - one->sent_ms;
        if (sent++ < requests) simulation.send(simulation.now_ms(), sample[lengths.deal()]);
      }
    }
    return {token_ms / real(requests), first_token_ms / real(requests)};
  }
};

/// Or why its server does not start.
std::variant<ClosedLoop, std::string> closed_loop_of(const Json& asked) try {
  const auto workload = from_json_value<Workload>(asked.at("workload"));
  const auto model = load_model({.model = asked.at("serve"),
                                 .contexts = {workload.context},
                                 .new_tokens = workload.new_tokens,
                                 .gpus = {asked.at("gpu")},
                                 .options = workload.options,
                                 .engine = EngineChoice::builtin});
  Workload loaded = model->workloads[0];
  loaded.dtype = workload.dtype;
  const Gpu& gpu = model->predictor.cards[0];
  const Outcome outcome = model->start(gpu, {}).size(loaded, {.purpose = Purpose::answer});
  if (outcome.run.error || !outcome.pool) return outcome.run.error.value_or("");
  const auto lengths = [&](double share) {
    return traffic::Lengths{std::llround(share * real(workload.prompt_tokens())),
                            std::llround(share * real(workload.new_tokens))};
  };
  return ClosedLoop{
      .server = PricedServer(outcome.pool->serving, gpu),
      .users = workload.batch,
      .requests = workload.batch * asked.at("rounds").get<std::int64_t>(),
      .sample = traffic::sample_between(lengths(asked.at("least_share")), lengths(1))};
} catch (const InputError& error) {
  return error.what();
}

Json answer_served(const Json& request, std::vector<ClosedLoop>& loops) {
  if (request.contains("serve")) {
    const auto made = closed_loop_of(request);
    if (const auto* refusal = std::get_if<std::string>(&made)) return *refusal;
    loops.push_back(std::get<ClosedLoop>(made));
    return loops.size() - 1;
  }
  Json answers = Json::array();
  for (const std::size_t index : request.at("loops"))
    answers.push_back(loops.at(index).times(host_of(request.at("host"))));
  return answers;
}

Json answer(const Json& request, std::vector<Case>& cases) {
  if (request.contains("operators")) return demands(request);
  if (request.contains("config")) {
    cases.push_back(case_of(request));
    return cases.size() - 1;
  }
  const Host host = host_of(request.at("host"));
  if (request.contains("decode_ms")) {
    const Case& timed = cases.at(request.at("case"));
    const auto own = calibrated(host, timed.steps[1], request["decode_ms"]);
    if (!own) return nullptr;
    Json json = request["host"];
    json.update({{"call_ms", own->call_ms},
                 {"host_spread", own->host_spread},
                 {"recent_share", own->recent_share}});
    return json;
  }
  Json answers = Json::array();
  for (const std::size_t index : request.at("cases")) {
    const Case& asked = cases.at(index);
    Json& phases = answers.emplace_back();
    for (const std::size_t i : {0, 1}) {
      const Timing t = predict_time(asked.steps.at(i), host, asked.curves, asked.floor_ms.at(i));
      phases.push_back({t.median_ms, t.low_ms.value_or(0), t.high_ms.value_or(0),
                        asked.floor_ms.at(i), t.gpu_ms.value_or(0)});
    }
  }
  return answers;
}

}  // namespace
}  // namespace memprof

int main() try {
  std::vector<memprof::Case> cases;
  std::vector<memprof::ClosedLoop> loops;
  for (std::string line; std::getline(std::cin, line);) {
    const memprof::Json request = memprof::parse_json(line);
    const memprof::Json answer = request.contains("serve") || request.contains("loops")
                                     ? memprof::answer_served(request, loops)
                                     : memprof::answer(request, cases);
    std::cout << memprof::Json{{"answer", answer}} << '\n' << std::flush;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

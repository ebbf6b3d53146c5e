#include "cli/serve/api.hpp"
#include <nlohmann/json.hpp>
#include <utility>

#include "analysis/advice.hpp"
#include "base/files.hpp"
#include "cli/render/comparison.hpp"
#include "cli/render/fit.hpp"
#include "cli/render/formats/markup.hpp"
#include "cli/render/plan/plan.hpp"
#include "cli/render/report.hpp"
#include "hardware/catalogue.hpp"
#include "models/formats/source.hpp"
#include "models/runtimes/options.hpp"

namespace memprof::serve {
namespace {

constexpr const char* html_type = "text/html; charset=utf-8";

Answer json(const OrderedJson& value, int status = 200) {
  return {.status = status, .body = readable_json(value)};
}

Answer page(const render::Document& document) {
  return {.body = render::to_html(document), .type = html_type};
}

Answer file(const std::string& name) {
  if (name == "page.js") {
    return {.body =
#include "embedded/page.js.inc"
                , .type = "text/javascript"};
  }
  if (name == "report.css") {
    return {.body =
#include "embedded/report.css.inc"
                , .type = "text/css"};
  }
  return {.body =
#include "embedded/page.html.inc"
              , .type = html_type};
}

Answer options() {
  OrderedJson lists = {{"models", OrderedJson::array()},
                       {"gpus", OrderedJson::array()},
                       {"dtypes", {"fp32", "fp16", "bf16", "fp8", "int8", "int4"}}};
  for (const Preset& preset : presets())
    lists["models"].push_back({{"key", preset.key}, {"name", preset.name}});
  for (const Gpu& gpu : gpu_catalogue()) {
    lists["gpus"].push_back(
        {{"key", gpu.key}, {"name", gpu.name}, {"capacity_bytes", gpu.capacity_bytes}});
  }
  const auto add = [&](const char* key, const char* help, bool is_switch, const Words& choices,
                       const OrderedJson& owner) {
    lists["options"].push_back({{"key", key},
                                {"help", help},
                                {"is_switch", is_switch},
                                {"choices", choices},
                                {"runtime", owner}});
  };
  add("runtime", "May end in @VERSION", false, runtimes_taking({"--runtime"}), nullptr);
  for (const auto& [text, value, choices] : values_of({})) {
    const Words takers = choices.empty() ? runtimes_taking({text.flag()}) : Words();
    if (text.help != nullptr)
      add(text.key, text.help, text.value == nullptr, choices,
          takers.size() == 1 ? OrderedJson(takers[0]) : nullptr);
  }
  return json(lists);
}

Answer advice(const std::string& body) {
  Profile profile = Profile::from_json(decode_text(body));
  add_advice_without_reruns(profile);
  if (profile.recommendations.empty()) estimate_advice_for_sweep(profile);
  profile.runs.clear();
  OrderedJson whole = OrderedJson::parse(profile.to_json());
  return json(
      {{"recommendations", whole["recommendations"]}, {"speed_advice", whole["speed_advice"]}});
}

Answer plan(const Body& body, bool as_report) {
  const Submission submission = read_submission(body, Question::plan);
  const Rentals rentals =
      submission.answer([&] { return find_rentals(std::get<RentalRequest>(submission.asked)); });
  if (!as_report) return {.body = render::plan_as_json(rentals)};
  return page(render::plan_report(rentals, Units::binary));
}

Answer accepted(const std::optional<OrderedJson>& state) {
  return state ? json(*state, 202)
               : refusal(429, "the queue is full; try again when a run has ended");
}

Answer searched(const std::optional<Fit>& fit, bool as_report) {
  if (!fit) return refusal(404, "there is no such search, or it has not ended");
  if (!as_report) return {.body = render::fit_as_json(*fit)};
  return page(render::fit_report(*fit, Units::binary));
}

Answer compared(const std::string& body, const Store& store, bool as_report) {
  const ComparisonRequest asked = read_comparison_request(body);
  const std::optional<Profile> base = store.load(asked.base);
  const std::optional<Profile> next = store.load(asked.next);
  if (!base || !next)
    return refusal(404, "there is no profile " + in_quotes(base ? asked.next : asked.base));
  const Comparison comparison = compare(*base, *next, {.across_devices = asked.across_devices});
  if (!as_report) return {.body = render::comparison_as_json(comparison)};
  return page(render::comparison_report(comparison, Units::binary));
}

/// Any two, of whatever models and cards.
Answer side_by_side(const std::string& body, const Store& store) {
  const ComparisonRequest asked = read_comparison_request(body);
  std::vector<render::NamedProfile> profiles;
  for (const std::string& id : {asked.base, asked.next}) {
    const std::optional<Profile> profile = store.load(id);
    if (!profile) return refusal(404, "there is no profile " + in_quotes(id));
    profiles.push_back({.name = id, .profile = *profile});
  }
  return page(render::make_report(profiles, Units::binary, render::Detail::full));
}

Answer state(const std::optional<OrderedJson>& found) {
  return found ? json(*found) : refusal(404, "there is no such run");
}

Answer stored(const Store& store, const std::string& id, bool as_report) {
  std::optional<Profile> profile;
  try {
    profile = store.load(id);
  } catch (const InputError& error) {
    return refusal(500, error.what());
  }
  if (!profile) return refusal(404, "there is no such profile");
  if (!as_report) return {.body = profile->to_json()};
  const render::NamedProfile named{.name = id, .profile = *profile};
  return page(render::make_report({&named, 1}, Units::binary, render::Detail::full));
}

Answer route(const std::string& method, const std::string& path, const Body& body,
             const Store& store, Queue& queue) {
  std::vector<std::string> parts = split_at(path, '/');
  const std::string id = parts.size() > 3 ? std::exchange(parts[3], "ID") : "";
  const std::string pattern = joined(parts, "/");
  bool known = false;
  const auto is = [&](const char* verb, const char* shape) {
    known = known || pattern == shape;
    return pattern == shape && method == verb;
  };
  if (is("GET", "/") || is("GET", "/page.js") || is("GET", "/report.css")) return file(parts[1]);
  if (is("GET", "/health")) return json({{"status", "ok"}, {"version", MEMPROF_VERSION}});
  if (is("GET", "/api/options")) return options();
  if (is("GET", "/api/runs")) return json({{"runs", queue.list()}});
  if (is("POST", "/api/runs")) return accepted(queue.submit(read_submission(body, Question::run)));
  if (is("POST", "/api/fits")) return accepted(queue.submit(read_submission(body, Question::fit)));
  if (is("GET", "/api/fits/ID")) return searched(queue.fit(id), false);
  if (is("GET", "/api/fits/ID/report")) return searched(queue.fit(id), true);
  if (is("GET", "/api/runs/ID")) return state(queue.state(id));
  if (is("DELETE", "/api/runs/ID")) return state(queue.cancel(id));
  if (is("GET", "/api/profiles")) return json({{"profiles", store.list()}});
  if (is("GET", "/api/profiles/ID")) return stored(store, id, false);
  if (is("GET", "/api/profiles/ID/report")) return stored(store, id, true);
  if (is("POST", "/api/advice")) return advice(body.text);
  if (is("POST", "/api/plan")) return plan(body, false);
  if (is("POST", "/api/plan.html")) return plan(body, true);
  if (is("POST", "/api/compare")) return compared(body.text, store, false);
  if (is("POST", "/api/compare.html")) return compared(body.text, store, true);
  if (is("POST", "/api/report.html")) return side_by_side(body.text, store);
  return known ? refusal(405, "this route does not take " + method)
               : refusal(404, "there is no such route");
}

}  // namespace

Answer refusal(int status, const std::string& message) {
  return json({{"error", message}}, status);
}

Answer answer(const std::string& method, const std::string& path, const Body& body,
              const Store& store, Queue& queue) {
  try {
    return route(method, path, body, store, queue);
  } catch (const InputError& error) {
    return refusal(400, error.what());
  } catch (const std::exception& error) {
    return refusal(500, error.what());
  }
}

}  // namespace memprof::serve

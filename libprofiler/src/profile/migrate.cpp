// The changes of form within version 1 of the profile. Whatever is malformed is left as it is, for
// the reader to refuse by name.
#include <nlohmann/json.hpp>
#include <set>

#include "profile/reading.hpp"

namespace memprof {
namespace {

/// Calls `change` on each object of the list `key`.
void for_each_object(Json& parent, const char* key, auto change) {
  if (!member(parent, key).is_array()) return;
  for (Json& item : parent[key]) {
    if (item.is_object()) change(item);
  }
}

/// Warnings were text alone, and the one about unanswered reads came first.
void give_warnings_codes(Json& run) {
  if (member(run, "findings").is_null()) run["findings"] = Json::array();
  Json& findings = run["findings"];
  if (!member(run, "warnings").is_array() || !findings.is_array()) return;
  std::set<Json> coded;
  for (const Json& finding : findings) coded.insert(member(finding, "text"));
  for (const Json& text : run["warnings"]) {
    const bool of_reads = findings.empty() && !member(run, "unanswered_reads").empty();
    if (!coded.contains(text))
      findings.push_back({{"code", of_reads ? "unanswered_reads" : "unlabelled"}, {"text", text}});
  }
}

/// An estimated time was the roofline's floor.
void label_floors(Json& run) {
  bool has_floors = false;
  for_each_object(run, "phases", [&](Json& phase) {
    const Json time = member(phase, "time");
    if (member(time, "source") != "estimated" || time.contains("floor_ms")) return;
    phase["time"]["floor_ms"] = member(time, "median_ms");
    has_floors = true;
  });
  if (!has_floors || run.contains("notes")) return;
  run["time_basis"] = {{"curves", "the roofline's floor"}, {"host", "a host that takes no time"}};
  run["notes"] = {
      "Its times are a BEST CASE, with no cost for launching kernels. A real card is slower."};
}

/// llama.cpp had one card, whose buffers were the run's split.
void give_card_buffers(Json& run) {
  const Json memory = member(run, "memory");
  if (member(memory, "host_buffers").empty() || run.contains("placement")) return;
  const auto bytes = [](const Json& object, const char* key) {
    return member(object, key).is_number_integer() ? object[key].get<std::int64_t>() : 0;
  };
  const Json& split = member(memory, "at_peak");
  const std::int64_t state = bytes(memory, "recurrent_state_bytes");
  run["placement"]["cards"][0] = {
      {"gpu", member(member(run, "device"), "gpu")},
      {"capacity_bytes", bytes(member(run, "device"), "capacity_bytes")},
      {"buffers",
       {{"model", bytes(split, "weights")},
        {"kv_cache",
         std::max<std::int64_t>(bytes(split, "kv_cache"), 0) - std::max<std::int64_t>(state, 0)},
        {"recurrent_state", state},
        {"compute", bytes(split, "activations")},
        {"scratch", bytes(split, "workspace")},
        {"context", bytes(memory, "outside_allocator_bytes")}}}};
}

void migrate_run(Json& run) {
  give_card_buffers(run);
  give_warnings_codes(run);
  label_floors(run);
  if (member(member(run, "engine"), "name") == "vllm") run["engine"]["fills_card"] = true;
  // There was one version of the default runtime, which no field named.
  const Json runtime = member(member(run, "workload"), "runtime");
  if (member(run, "workload").is_object() && (runtime.is_null() || runtime == "transformers"))
    run["workload"].emplace("runtime_version", "5.9");
}

}  // namespace

Json migrated(Json profile) {
  for_each_object(profile, "runs", migrate_run);
  // A linked program could give advice the goal "speed".
  for_each_object(profile, "recommendations", [](Json& advice) {
    if (member(advice, "goal") == "speed") advice["goal"] = "memory";
  });
  return profile;
}

}  // namespace memprof

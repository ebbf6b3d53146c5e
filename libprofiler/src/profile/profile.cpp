#include "memprof/profile.hpp"
#include "base/files.hpp"
#include "profile/reading.hpp"
#include "profile/run_fields.hpp"

namespace memprof {

void describe(auto& f, Environment& environment) {
  f.always("memprof", environment.memprof);
  f.always("libtorch", environment.libtorch);
  f.always("cuda", environment.cuda);
}

void describe(auto& f, ModelInfo& model) {
  f.required("name", model.name);
  f.always("architecture", model.architecture);
  f.always("parameters", model.parameters);
  f.always("weights", model.weights);
  f.if_set("max_context", model.max_context);
  f.if_set("sliding_window", model.sliding_window);
  f.if_set("digest", model.digest);
  f.if_set("vision_parameters", model.vision_parameters);
  f.if_set("stored_as", model.stored_as);
}

void describe(auto& f, Savings& saves) {
  f.always("allocated_bytes", saves.allocated_bytes);
  f.always("reserved_bytes", saves.reserved_bytes);
}

void describe(auto& f, TimeRatio& ratio) {
  f.required("source", ratio.source);
  f.required("prefill", ratio.prefill);
  f.required("decode", ratio.decode);
  f.if_set("fast_host_decode", ratio.fast_host_decode);
}

void describe(auto& f, Recommendation& recommendation) {
  f.required("action", recommendation.action);
  f.always("flags", recommendation.flags);
  f.always("baseline_run", recommendation.baseline_run);
  f.always("saves", recommendation.saves);
  f.always("goal", recommendation.goal);
  f.always("rerun", recommendation.rerun);
  f.always("fits", recommendation.fits);
  f.always("time", recommendation.time);
  f.always("lossy", recommendation.lossy);
  f.always("quality", recommendation.quality);
  f.always("smallest_gpu", recommendation.smallest_gpu);
  f.always("settings", recommendation.settings);
  f.if_set("setting_speeds", recommendation.setting_speeds);
  f.if_set("command", recommendation.command);
  f.if_set("pool_users", recommendation.pool_users);
  f.if_set("host_bytes", recommendation.host_bytes);
  f.if_set("step_ratio", recommendation.step_ratio);
}

void describe(auto& f, SpeedAdvice& advice) {
  f.required("run", advice.run);
  f.required("phase", advice.phase);
  f.required("action", advice.action);
  f.if_set("time_ratio", advice.time_ratio);
}

void describe(auto& f, SearchResult& search) {
  f.required("name", search.name);
  f.always("value", search.value);
  f.always("too_large", search.too_large);
  f.always("tried", search.tried);
  f.if_set("same_peak_at", search.same_peak_at);
}

void describe(auto& f, Source& source) {
  f.always("commit", source.commit);
  f.required("date", source.date);
  f.if_set("parent", source.parent);
  f.always("modified", source.modified);
}

void describe(auto& f, Profile& profile) {
  f.required("producer", profile.producer);
  f.always("environment", profile.environment);
  f.if_set("source", profile.source);
  f.always("model", profile.model);
  f.always("notes", profile.notes);
  f.always("missing_runs", profile.missing_runs);
  f.if_set("search", profile.search);
  f.required("runs", profile.runs);
  f.always("recommendations", profile.recommendations);
  f.always("speed_advice", profile.speed_advice);
}

namespace {

constexpr const char* format_name = "memprof.profile";

void check_format(const Json& json) {
  if (!json.is_object() || !json.contains("format") || json["format"] != format_name) {
    throw InputError(fmt::format(R"(it is not a profile: it lacks "format": "{}")", format_name));
  }
  std::int64_t version = 0;
  FieldReader{.object = json, .path = ""}.required("version", version);
  if (version < 1) throw InputError(fmt::format("there is no profile version {}", version));
  if (version > profile_version) {
    throw InputError(
        fmt::format("it is profile version {}, and this memprof reads up to version {}; upgrade "
                    "memprof",
                    version, profile_version));
  }
}

}  // namespace

std::string Profile::to_json() const {
  FieldWriter writer;
  writer.object["format"] = format_name;
  writer.object["version"] = profile_version;
  describe(writer, const_cast<Profile&>(*this));
  return readable_json(writer.object);
}

Profile read_profile(const Json& json) {
  check_format(json);
  return from_json_value<Profile>(migrated(json));
}

Profile Profile::from_json(std::string_view text) { return read_profile(parse_json(text)); }

void Profile::save(const std::filesystem::path& path) const { write_file(path, to_json()); }

Profile Profile::load(const std::filesystem::path& path) {
  const std::string text = read_text(path, largest_profile_bytes);
  try {
    return from_json(text);
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: {}", in_quotes(path.string()), error.what()));
  }
}

}  // namespace memprof

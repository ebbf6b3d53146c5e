#include "cli/top/llm/server_api.hpp"

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/json.hpp"
#include "base/text.hpp"
#include "cli/top/formats/exposition.hpp"
#include "cli/top/formats/scan.hpp"
#include "memprof/error.hpp"

namespace memprof::top {
namespace {

const Json& only_item(const Json& list) {
  return list.is_array() && list.size() == 1 ? list[0] : member(Json(), "");
}

Count count_of(const Json& json) {
  const bool usable = json.is_number_unsigned() && json.get<double>() < 1e14;
  return usable ? Count(json.get<std::int64_t>()) : Count();
}

Text text_of(const Json& json) {
  const std::string text = json.is_string() ? json.get<std::string>().substr(0, 1000) : "";
  return text.empty() ? Text() : Text(text);
}

/// One round of questions. After a silence or a refusal it asks no more.
class Interview {
 public:
  Interview(const Ask& ask, Inspection& llm) : ask_(ask), llm_(llm) {}

  std::string text(const std::string& path) {
    if (over_) return {};
    net::Response reply;
    std::string problem;
    try {
      reply = ask_(path);
      problem = "HTTP status " + std::to_string(reply.status);
    } catch (const net::NetworkError& error) {
      problem = error.what();
    }
    if (reply.status == 200) return std::move(reply.body);
    // Servers may have an endpoint switched off.
    if (reply.status == 404 || reply.status == 501) return {};
    const bool wants_key = reply.status == 401 || reply.status == 403;
    llm_.notes.push_back(wants_key ? "The server wants an API key for " + path +
                                         ", and memprof sends none."
                                   : "The server gave no " + path + ": " + problem + '.');
    over_ = true;
    return {};
  }

  Json json(const std::string& path) {
    const std::string body = text(path);
    try {
      return body.empty() ? Json() : parse_json(body);
    } catch (const InputError&) {
      llm_.notes.push_back("The server's " + path + " is not JSON.");
      return {};
    }
  }

  std::vector<Series> metrics() {
    std::vector<Series> all;
    const std::string body = text("/metrics");
    for (std::string_view rest = body; !rest.empty();) {
      const std::string_view line = take_line(rest);
      if (contains(before(line, "{"), "_bucket")) continue;
      if (std::optional<Series> series = parse_series(line)) all.push_back(std::move(*series));
    }
    return all;
  }

 private:
  const Ask& ask_;
  Inspection& llm_;
  bool over_ = false;
};

/// Over a server's engines.
Count total(const std::vector<Series>& all, std::string_view name) {
  Count sum;
  for (const Series& series : all) {
    const double value = series.value.value_or(-1);
    // With priorities, SGLang gives each one's share beside the whole.
    if (series.name == name && !series.label("priority") && value >= 0 && value < 1e9)
      sum = sum.value_or(0) + std::llround(value);
  }
  return sum;
}

void set_model(Inspection& llm, const Text& name) {
  if (!name) return;
  llm.model = name;
  llm.model_evidence = "server_api";
}

}  // namespace

ServerFacts ask_llama_server(const Ask& ask, bool may_sleep, Inspection& llm) {
  Interview server(ask, llm);
  // This one needs no key.
  const Json models = server.json("/v1/models");
  const Json& model = only_item(member(models, "data"));
  const Json props = server.json("/props");
  ServerFacts facts{
      .model_path = text_of(member(props, "model_path")),
      .slots = count_of(member(props, "total_slots")),
      .slot_tokens = count_of(member(member(props, "default_generation_settings"), "n_ctx")),
      .asleep = member(props, "is_sleeping") == true};
  if (!facts.slot_tokens) facts.slot_tokens = count_of(member(member(model, "meta"), "n_ctx"));
  set_model(llm, text_of(member(model, "id")));
  const Count size = count_of(member(member(model, "meta"), "size"));
  if (size && !facts.asleep) {
    llm.figures.push_back(
        {Bucket::weights, Evidence::server_api, Location::any, *size, "/v1/models"});
  }
  if (may_sleep) return facts;

  if (member(props, "endpoint_metrics") != false) {
    const std::vector<Series> metrics = server.metrics();
    llm.requests_running = total(metrics, "llamacpp:requests_processing");
    llm.requests_waiting = total(metrics, "llamacpp:requests_deferred");
  }
  if (llm.requests_running || member(props, "endpoint_slots") == false) return facts;
  if (const Json slots = server.json("/slots"); slots.is_array()) {
    llm.requests_running = std::count_if(slots.begin(), slots.end(), [](const Json& slot) {
      return member(slot, "is_processing") == true;
    });
  }
  return facts;
}

ServerFacts ask_ollama(const Ask& ask, bool for_runner, Inspection& llm) {
  const Json answer = Interview(ask, llm).json("/api/ps");
  const Json& models = member(answer, "models");
  if (!models.is_array() || models.empty() || models.size() > 256) return {};
  std::vector<std::string> names;
  std::int64_t on_gpu = 0;
  std::int64_t on_host = 0;
  bool sized = true;
  for (const Json& model : models) {
    names.push_back(text_of(member(model, "name")).value_or("?"));
    const Count all = count_of(member(model, "size"));
    const Count vram = count_of(member(model, "size_vram"));
    sized = sized && all && vram && *vram <= *all;
    on_gpu += vram.value_or(0);
    on_host += all.value_or(0) - vram.value_or(0);
  }
  if (for_runner && names.size() > 1) {
    llm.notes.push_back("Ollama has loaded " + joined(names) + ", and does not say which is here.");
    return {};
  }
  set_model(llm, joined(names));
  if (sized) {
    llm.figures.push_back({Bucket::total, Evidence::server_api, Location::gpu, on_gpu, "/api/ps"});
    llm.figures.push_back(
        {Bucket::total, Evidence::server_api, Location::host, on_host, "/api/ps"});
  }
  return {.slot_tokens = count_of(member(only_item(models), "context_length"))};
}

ServerFacts ask_python_server(const Ask& ask, Server kind, Inspection& llm) {
  Interview server(ask, llm);
  const std::vector<Series> metrics = server.metrics();
  const bool vllm = kind == Server::vllm;
  llm.requests_running =
      total(metrics, vllm ? "vllm:num_requests_running" : "sglang:num_running_reqs");
  llm.requests_waiting =
      total(metrics, vllm ? "vllm:num_requests_waiting" : "sglang:num_queue_reqs");
  ServerFacts facts;
  for (const Series& series : metrics) {
    if (series.name == "vllm:kv_cache_usage_perc" || series.name == "vllm:gpu_cache_usage_perc" ||
        series.name == "sglang:token_usage") {
      // A ratio, despite its name. The fullest engine counts.
      const double share = series.value.value_or(-1);
      if (share >= 0 && share <= 1) {
        llm.kv_used_pct = std::max(llm.kv_used_pct.value_or(0), std::round(share * 1e4) / 100);
      }
      set_model(llm, series.label("model_name"));
    } else if (series.name == "vllm:cache_config_info") {
      const Count blocks = whole_number(series.label("num_gpu_blocks").value_or(""));
      const Count size = whole_number(series.label("block_size").value_or(""));
      if (blocks && size && *blocks < 1 << 30 && *size < 1 << 20)
        facts.pool_tokens = *blocks * *size;
      facts.cache_type = series.label("cache_dtype");
    } else if (series.name == "sglang:max_total_num_tokens") {
      const double tokens = series.value.value_or(0);
      if (tokens > 0 && tokens < 1e12) facts.pool_tokens = std::llround(tokens);
    }
  }
  // The base model comes first, and any adapters after it.
  const Json answer = server.json("/v1/models");
  if (const Json& models = member(answer, "data"); models.is_array() && !models.empty()) {
    // SGLang gives the name that it serves as the root too.
    if (vllm) facts.model_path = text_of(member(models[0], "root"));
    facts.slot_tokens = count_of(member(models[0], "max_model_len"));
  }
  return facts;
}

}  // namespace memprof::top

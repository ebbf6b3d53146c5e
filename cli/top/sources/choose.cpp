#include "base/text.hpp"
#include "cli/net/http.hpp"
#include "cli/top/sources/source.hpp"
#include "memprof/error.hpp"

namespace memprof::top {

std::unique_ptr<Source> choose_source(const Text& backend, const Text& origin, bool demo,
                                      Seconds interval) {
  if (demo) {
    if (backend || origin) throw InputError("--demo takes neither --backend nor --source");
    return make_demo_source();
  }
  const bool url = origin && net::is_url(*origin);
  const char* const implied = url ? "prometheus" : origin ? "replay" : "nvml";
  const std::string name = lower_case(backend.value_or(implied));
  if (name == "nvml") {
    if (origin) throw InputError("--backend nvml reads this machine, and takes no --source");
    return make_nvml_source();
  }
  if (name == "dcgm") {
    if (url || (origin && (origin->starts_with('-') || origin->find('/') != std::string::npos))) {
      throw InputError(
          "--backend dcgm takes a host as its --source; for a file or a URL, leave --backend out");
    }
    return make_dcgm_source(origin, interval);
  }
  if (name == "prometheus") {
    if (origin && !url) return make_replay_source(*origin);
    return make_prometheus_source(origin.value_or("http://localhost:9400/metrics"));
  }
  if (name == "replay") {
    if (!origin || url) throw InputError("--backend replay needs --source FILE");
    return make_replay_source(*origin);
  }
  const std::vector<std::string> valid = {"nvml", "dcgm", "prometheus", "replay"};
  throw InputError(unknown_name("back end", name, valid));
}

}  // namespace memprof::top

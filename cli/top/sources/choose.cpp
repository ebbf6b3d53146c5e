#include <filesystem>

#include "base/text.hpp"
#include "cli/net/http.hpp"
#include "cli/top/sources/source.hpp"
#include "memprof/error.hpp"

namespace memprof::top {

std::unique_ptr<Source> choose_source(const Text& backend, const Text& origin, bool demo,
                                      Seconds interval, bool ask_host) {
  if (demo) {
    if (backend || origin) throw InputError("--demo takes neither --backend nor --source");
    return make_demo_source();
  }
  const auto nvml = [&] {
    return ask_host && is_wsl() ? with_windows_sizes(make_nvml_source()) : make_nvml_source();
  };
  if (!backend && !origin) {
    std::vector<std::unique_ptr<Source>> all;
    all.push_back(nvml());
    all.push_back(make_drm_source({}));
    all.push_back(make_ascend_source());
    return combine_sources(std::move(all));
  }
  std::error_code ignored;
  const bool url = origin && net::is_url(*origin);
  const bool tree = origin && std::filesystem::is_directory(*origin + "/sys", ignored);
  const std::string name = lower_case(backend.value_or(url    ? "prometheus"
                                                       : tree ? "drm"
                                                              : "replay"));
  if (name == "nvml") {
    if (origin) throw InputError("--backend nvml reads this machine, and takes no --source");
    return nvml();
  }
  if (name == "drm") {
    if (url) throw InputError("--backend drm takes a folder as its --source, and no URL");
    return make_drm_source(origin == "/" ? Text() : origin);
  }
  if (name == "ascend") {
    if (url) throw InputError("--backend ascend takes a file as its --source, and no URL");
    return origin ? make_replay_source(*origin) : make_ascend_source();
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
  const std::vector<std::string> valid = {"nvml", "drm", "ascend", "dcgm", "prometheus", "replay"};
  throw InputError(unknown_name("back end", name, valid));
}

}  // namespace memprof::top

#include "cli/serve/store.hpp"

#include <fmt/chrono.h>

#include <algorithm>
#include <cctype>
#include <nlohmann/json.hpp>
#include <random>

#include "base/files.hpp"
#include "base/text.hpp"
#include "memprof/error.hpp"

namespace memprof::serve {
namespace {

namespace fs = std::filesystem;

bool is_id(const std::string& text) {
  return !text.empty() && text.size() <= 100 && std::ranges::all_of(text, [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '-' || c == '_';
  });
}

}  // namespace

Store::Store(const fs::path& folder) : folder_(folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error)
    throw InputError(
        fmt::format("cannot create {}: {}", in_quotes(folder.string()), error.message()));
  check_writable(folder / ".probe");
}

std::string Store::new_id() {
  return fmt::format("{:%Y%m%d-%H%M%S}-{:08x}", fmt::gmtime(std::time(nullptr)),
                     std::random_device()());
}

void Store::save(const std::string& id, const Profile& profile) const {
  profile.save(folder_ / (id + ".json"));
}

std::optional<Profile> Store::load(const std::string& id) const {
  const fs::path path = folder_ / (id + ".json");
  if (std::error_code error; !is_id(id) || !fs::is_regular_file(path, error)) return std::nullopt;
  return Profile::load(path);
}

OrderedJson Store::list() const {
  std::vector<std::string> ids;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_)) {
    if (entry.path().extension() == ".json") ids.push_back(entry.path().stem());
  }
  std::ranges::sort(ids, std::greater{});
  OrderedJson entries = OrderedJson::array();
  for (const std::string& id : ids) {
    try {
      const std::optional<Profile> profile = load(id);
      if (!profile) continue;
      std::vector<std::string> devices;
      for (const Run& run : profile->runs) {
        if (std::ranges::count(devices, run.device.name) == 0) devices.push_back(run.device.name);
      }
      entries.push_back(
          {{"id", id},
           {"model", profile->model ? OrderedJson(profile->model->name) : OrderedJson()},
           {"devices", devices},
           {"runs", profile->runs.size()},
           {"missing_runs", profile->missing_runs}});
    } catch (const InputError& error) {
      entries.push_back({{"id", id}, {"error", error.what()}});
    }
  }
  return entries;
}

}  // namespace memprof::serve

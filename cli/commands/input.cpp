#include "cli/commands/input.hpp"
#include <nlohmann/json.hpp>

#include "base/files.hpp"
#include "base/text.hpp"
#include "memprof/error.hpp"
#include "profile/reading.hpp"
#include "recording/snapshot/import.hpp"

namespace memprof::cli {

std::variant<Profile, Json> load_input(const std::string& path, bool (*is_other)(const Json&)) {
  using Input = std::variant<Profile, Json>;
  std::string bytes = read_bytes(path, largest_profile_bytes);
  try {
    if (is_pickle(bytes)) return Input(std::in_place_type<Profile>, import_snapshot(bytes));
    Json json = parse_json(decode_text(std::move(bytes)));
    if (is_other != nullptr && is_other(json))
      return Input(std::in_place_type<Json>, std::move(json));
    return Input(std::in_place_type<Profile>, read_profile(json));
  } catch (const InputError& error) {
    throw InputError(in_quotes(path) + ": " + error.what());
  }
}

}  // namespace memprof::cli

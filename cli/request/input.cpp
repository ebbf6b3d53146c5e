#include "cli/request/input.hpp"
#include <nlohmann/json.hpp>

#include <fstream>
#include "base/files.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "memprof/error.hpp"
#include "profile/reading.hpp"
#include "recording/snapshot/import.hpp"

namespace memprof::cli {

std::variant<Profile, Json> load_input(const std::string& path, bool (*is_other)(const Json&)) {
  using Input = std::variant<Profile, Json>;
  constexpr std::int64_t largest_snapshot_bytes = 4 * gib;
  // A look into a pipe would take its first bytes.
  const bool large =
      is_file(path) && is_pickle(std::string(1, static_cast<char>(std::ifstream(path).get())));
  std::string bytes = read_bytes(path, large ? largest_snapshot_bytes : largest_profile_bytes);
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

#include "hardware/driver_costs.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace memprof {

std::string describe_driver_costs(const Gpu& gpu) {
  const Json costs = parse_json(
#include "embedded/driver_costs.json.inc"
  );
  std::string text;
  for (const Json& cost : costs) {
    const auto cards = cost.value("cards", std::vector{gpu.key});
    if (std::ranges::count(cards, gpu.key) == 0) continue;
    text +=
        fmt::format("{}={} ", cost["name"].get<std::string>(), cost["bytes"].get<std::int64_t>());
  }
  return text;
}

}  // namespace memprof

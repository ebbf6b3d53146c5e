#include "hardware/driver_costs.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace memprof {

std::map<std::string, std::int64_t> driver_costs(const Gpu& gpu) {
  static const Json rows = parse_json(
#include "embedded/driver_costs.json.inc"
  );
  std::map<std::string, std::int64_t> costs;
  for (const Json& row : rows) {
    // The first row of a name that lists the card counts, or the one that lists none.
    if (std::ranges::count(row.value("cards", std::vector{gpu.key}), gpu.key) > 0)
      costs.try_emplace(row["name"], row["bytes"]);
  }
  return costs;
}

std::map<std::string, std::int64_t> outside_parts_with_nccl(const Gpu& gpu, std::int64_t ranks) {
  // The default group's, and that of the device mesh.
  constexpr std::int64_t communicators = 2;
  std::map<std::string, std::int64_t> listed = driver_costs(gpu);
  std::map<std::string, std::int64_t> parts = {
      {"context", gpu.outside_allocator_bytes - listed["kernels"] - listed["cublas_handle"]},
      {"kernels", std::max(listed["kernels"], listed["kernels_with_nccl"])},
      {"cublas", listed["cublas_handle"]},
      {"communication",
       communicators * (listed["communicator"] + (ranks - 1) * listed["communicator_peer"])}};
  std::erase_if(parts, [](const auto& part) { return part.second == 0; });
  return parts;
}

std::string describe_driver_costs(const Gpu& gpu) {
  std::string text;
  for (const auto& [name, bytes] : driver_costs(gpu)) text += fmt::format("{}={} ", name, bytes);
  return text;
}

}  // namespace memprof

#include "models/questions/rent/machines.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <numeric>

#include "base/regex.hpp"

namespace memprof {
namespace {

constexpr std::int64_t first_port = 8000;
/// An engine opens further ports just above its own.
constexpr std::int64_t ports_a_server = 1000;
constexpr const char* first_machine = "FIRST-MACHINE-IP";

std::vector<std::string> commands_for(const Rental& rental, std::int64_t servers) {
  if (servers == 1) return {rental.command};
  const std::string command =
      std::regex_replace(rental.command, std::regex(R"( --port[ =]\d+)"), "");
  std::vector<std::string> commands;
  std::vector<std::int64_t> cards(rental.gpus());
  for (std::int64_t i = 0; i < servers; ++i) {
    std::iota(cards.begin(), cards.end(), i * rental.gpus());
    commands.push_back(fmt::format("CUDA_VISIBLE_DEVICES={} {} --port {}", fmt::join(cards, ","),
                                   command, first_port + i * ports_a_server / servers));
  }
  return commands;
}

}  // namespace

std::vector<RentedMachines> machines_of(const Rental& rental, bool has_nodes) {
  const Quote quote =
      rental.cost.value_or(Quote{.parts = {{.count = rental.replicas, .groups = 1}}});
  std::vector<RentedMachines> all;
  if (rental.gpus() <= gpus_in_a_machine) {
    for (const auto& [machine, count, servers] : quote.parts)
      all.push_back({count, machine.gpus.value_or(rental.gpus()), machine.provider,
                     commands_for(rental, servers)});
    return all;
  }
  const auto node_flags = runtime_of(rental.workload.options).node_flags;
  for (std::int64_t rank = 0; rank < machines_for(rental.gpus()); ++rank) {
    RentedMachines& machines =
        all.emplace_back(rental.replicas, gpus_in_a_machine, quote.parts[0].machine.provider);
    // Without --nnodes, the first machine's command finds the others through Ray.
    if (has_nodes || rank == 0)
      machines.commands = {rental.command +
                           (has_nodes ? " " + node_flags(rank, first_machine) : "")};
  }
  return all;
}

}  // namespace memprof

// memprof exec
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <regex>

#include "analysis/advice.hpp"
#include "base/files.hpp"
#include "base/text.hpp"
#include "cli/commands/commands.hpp"
#include "cli/commands/exec/cards.hpp"
#include "cli/commands/exec/exec_search.hpp"
#include "cli/commands/exec/hub_relay.hpp"
#include "cli/commands/exec/llama_split.hpp"
#include "cli/commands/profile_file.hpp"
#include "cli/net/http.hpp"
#include "exec/launch.hpp"
#include "exec/rerun.hpp"
#include "memprof/error.hpp"
#include "profile/names.hpp"
#include "profile/source.hpp"
#include "virtual_gpu/control.hpp"

namespace memprof::cli {
namespace {

namespace fs = std::filesystem;

/// The script's name for an interpreter, or else the program's. A word may be a whole command, as
/// after `sh -c`, and the rest of that may be a secret.
std::string default_label(const std::vector<std::string>& program) {
  static const std::regex script(R"re((?:^|[\s/'"(;&|])([\w.{}+-]+\.py)(?=$|[\s'");&|<>]))re");
  for (const std::string& word : program) {
    if (word.ends_with(".py") && is_file(word)) return fs::path(word).filename();
    for (const std::string& line : split_at(word, '\n')) {
      std::smatch found;
      if (line.size() < PATH_MAX && std::regex_search(line, found, script)) return found[1];
    }
  }
  return fs::path(program[0]).filename();
}

sandbox::Policy policy_of(const ExecFlags& flags) {
  if (std::ranges::count(flags.allow_writes, "") > 0) throw InputError("--allow-writes is empty");
  return {.open_paths = {flags.allow_writes.begin(), flags.allow_writes.end()},
          .open_network = flags.allow_network,
          .on_refusal = [](const std::string& reason) { notice("memprof: " + reason); }};
}

std::function<bool()> health_check(const Flag& given) {
  if (!given) return {};
  std::string url(trimmed(*given));
  if (url.find("://") == std::string::npos) url = "http://" + url;
  if (!net::is_url(url) || !net::is_loopback(url)) {
    throw InputError(
        "--until-healthy takes an address on this machine, such as http://127.0.0.1:8000/health, "
        "and not " +
        in_quotes(*given));
  }
  // A server that is up, and has no such page, would never be ended.
  const auto check = [url, told = false]() mutable {
    try {
      const long status = net::send({.url = url, .timeout = std::chrono::seconds(10)}).status;
      if (status >= 300 && status < 500 && !std::exchange(told, true))
        notice(fmt::format("{} answers with status {}; still waiting for 200 (Ctrl-C reports)", url,
                           status));
      return status >= 200 && status < 300;
    } catch (const net::NetworkError&) {
      return false;
    }
  };
  std::function<bool()> is_healthy = check;
  if (is_healthy())
    throw InputError(in_quotes(url) + " answers already; stop that server, or use another port");
  return is_healthy;
}

exec::Outcome run_as_asked(const ExecFlags& flags, exec::Program program) {
  const auto card = flags.rerun ? exec::virtual_card_of(program) : std::nullopt;
  if (flags.rerun && !card)
    throw InputError("--rerun lifts the limit of a virtual card, so it needs --gpu");
  exec::Outcome outcome;
  if (flags.search) {
    const ProgramSearch search(*flags.search, program);
    outcome = search.find();
    const auto& found = outcome.profile.search;
    if (!found || !found->too_large) return outcome;
    program = search.program_at(*found->too_large);
  } else {
    outcome = exec::profile_program(program);
  }
  if (card && exec::is_worth_rerun(outcome.profile) && !exec::was_interrupted()) {
    notice("it ran out of memory; running it again on a card with no limit");
    exec::add_true_need(outcome.profile, program, *card);
  }
  return outcome;
}

Prices prices_of(const Flag& path, const std::vector<DeviceChoice>& devices) {
  if (!path) return listed_prices();
  std::vector<Gpu> cards;
  for (const DeviceChoice& device : devices) {
    if (const auto* gpu = std::get_if<Gpu>(&device)) cards.push_back(*gpu);
  }
  Prices prices = read_prices(read_text(*path, largest_price_list), printable(*path), cards);
  for (const std::string& note : prices.notes) notice(note);
  return prices;
}

}  // namespace

int exec_command(const ExecFlags& flags) {
  flags.output.format(formats_without_stacks);
  if (flags.program.empty())
    throw InputError(
        "exec needs a program after --, as in: memprof exec --gpu t4 -- python infer.py");
  ProfileFile file(flags.profile_path);
  file.refuse_overwriting(flags.program);
  const std::vector<DeviceChoice> devices =
      choose_devices(flags.gpu ? split_at(*flags.gpu, ',') : std::vector<std::string>(),
                     flags.gpu_memory ? std::optional(parse_size(*flags.gpu_memory, "--gpu-memory"))
                                      : std::nullopt,
                     flags.device.value_or(""));
  const std::int64_t gpu_count = parse_count(flags.gpu_count.value_or("1"), "--gpu-count");
  check_range("--gpu-count", gpu_count, 1, virtual_gpu::most_cards);
  exec::Program program{.command = flags.program,
                        .label = flags.label.value_or(default_label(flags.program)),
                        .devices = devices,
                        .split = !flags.no_split,
                        .stacks = !flags.no_stacks,
                        .gpu_count = static_cast<int>(gpu_count),
                        .ram_bytes = read_ram(flags.ram),
                        .policy = policy_of(flags),
                        .start_hub_relay = start_hub_relay};
  program.is_healthy = health_check(flags.until_healthy);
  program.weights = parse_name<Weights>(flags.weights.value_or("real"), "--weights");
  if (flags.steps) {
    program.steps = parse_count(*flags.steps, "--steps");
    check_range("--steps", program.steps.value_or(0), 1, gib);
  }
  const Source source = source_from_git();
  if (flags.search && devices.size() > 1)
    throw InputError("--search finds the largest value for one card, so --gpu takes one with it");
  const Prices prices = prices_of(flags.prices, devices);
  exec::Outcome outcome = run_on_each_card(program, prices, [&](exec::Program on_card) {
    exec::Outcome one = run_as_asked(flags, std::move(on_card));
    if (one.scratch) one.scratch->keep();
    add_advice_without_reruns(one.profile);
    split_by_llama_log(one.profile, one.llama_log);
    return one;
  });
  outcome.profile.source = source;
  const render::NamedProfile named{.name = file.path().string(), .profile = outcome.profile};
  write_all(STDERR_FILENO, "\n" + present({&named, 1}, flags.output, STDERR_FILENO));
  file.save(named.profile);
  notice(file.saved_notice());
  return exec::pass_on(outcome.exit);
}

}  // namespace memprof::cli

// Starts the user's own llama-server above virtual cards, and reads its log.

#include "base/os/installation.hpp"
#include "base/regex.hpp"
#include "models/runtimes/llama_cpp/model.hpp"
#include "profile/runs.hpp"

namespace memprof::llama_cpp {
namespace {

/// Longer lines are templates and lists, which std::regex would take much stack for.
constexpr std::size_t longest_line = 300;

void read_log(const std::string& log, Start& start, std::string& version) {
  static const std::regex buffer(
      R"((?:CUDA(\d+)|\w+) +(model|KV|RS|rotation|compute|output) buffer size = +([\d.]+) MiB)");
  static const std::regex figure(
      R"((n_ctx|n_slots|n_ctx_slot|offloaded|size limit|build|build_info)[ :=b]+(\d{1,12})\b)");
  const std::map<std::string, std::string> names = {{"KV", "kv_cache"}, {"RS", "recurrent_state"}};
  std::map<std::string, std::int64_t> figures;
  for (const std::string& whole : split_at(log, '\n')) {
    const std::string line = whole.substr(0, longest_line);
    for (std::sregex_iterator at(line.begin(), line.end(), figure); at != std::sregex_iterator();
         ++at)
      figures[at->str(1)] = std::stoll(at->str(2));
    std::smatch found;
    if (!std::regex_search(line, found, buffer)) continue;
    const std::string name = names.contains(found[2]) ? names.at(found[2]) : found.str(2);
    std::int64_t& bytes =
        (found[1].matched ? start.places.at(std::stoul(found[1])) : start.places.back())
            .buffers[name];
    // --fit's rehearsals log these two at full size, and the others as 0.
    bytes = (name == "compute" || name == "output" ? 0 : bytes) +
            std::llround(std::stod(found[3]) * mib);
  }
  start.context = figures["n_ctx"];
  start.slot_context = figures["n_ctx_slot"] > 0 ? figures["n_ctx_slot"] : start.context;
  start.slots = figures["n_slots"];
  start.is_unified = log.find("kv_unified    = true") != std::string::npos;
  start.places.back().buffers["prompt_cache"] = figures["size limit"] * mib;
  start.gpu_layers = figures["offloaded"];
  if (const std::int64_t build = std::max(figures["build"], figures["build_info"]); build > 0)
    version = fmt::format("b{}", build);
}

}  // namespace

Start start_installed(const Model& model, const Deployment& deployment, const Gpu& machine,
                      std::string& version, const std::function<bool()>& should_stop) {
  const std::vector<Gpu> cards = cards_in(machine);
  if (deployment.model_setting != "model")
    throw InputError(
        "your own llama-server needs the model's file; download it, and give its path");
  if (std::ranges::count(cards, cards[0].key, &Gpu::key) != std::ssize(cards))
    throw InputError(
        "your own llama-server runs above like cards only; leave out --engine installed");
  const TemporaryFolder folder;
  const std::filesystem::path log = folder.path() / "server.log";
  Words command = {own_worker_path(),
                   cards[0].key,
                   std::to_string(cards[0].capacity_bytes),
                   std::to_string(cards.size()),
                   folder.path(),
                   model.request.program.empty() ? "llama-server" : model.request.program,
                   "-m",
                   deployment.model,
                   "--host",
                   "127.0.0.1",
                   "--port",
                   "0",
                   "--log-file",
                   log};
  std::ranges::copy(flag_table().write_flags({.options = deployment.options}),
                    std::back_inserter(command));
  // Its warm-up would route tokens by values that a virtual card lacks. But that sizes a projector.
  if (!model.source.outlined.contains("mmproj")) command.emplace_back("--no-warmup");
  const auto logged = [&] { return is_file(log) ? read_bytes(log, gib) : ""; };
  write_file(log, "");
  Process process(command, Process::Ending::graceful);
  bool is_ready = false;
  while (!process.ended()) {
    if (should_stop && should_stop()) throw Stopped();
    process.read_line(std::chrono::milliseconds(100));
    if (is_ready || logged().find("model loaded") == std::string::npos) continue;
    is_ready = true;
    write_file(folder.path() / "healthy", "");
  }
  const std::string ending = process.finish();
  Start start{.has_flash_attention = true, .places = std::vector<Place>(cards.size() + 1)};
  read_log(logged(), start, version);
  const std::filesystem::path profile = folder.path() / "profile.json";
  const std::vector<Run> runs = is_file(profile) ? Profile::load(profile).runs : std::vector<Run>();
  if (!is_ready && std::ranges::count(runs, Status::out_of_memory, &Run::status) > 0) {
    start.error =
        "Your llama-server ran out of memory as it started; these are the buffers that it had made";
    return start;
  }
  if (!is_ready || start.context == 0)
    throw InputError("your llama-server did not start: " + ending);
  // What it asked of each card beyond its log's buffers.
  for (const Run& run : runs) {
    auto& buffers = start.places.at(run.device.index.value_or(0)).buffers;
    buffers["scratch"] =
        std::max<std::int64_t>(0, run.memory.peak_bytes.value_or(0) - sum_of(buffers));
  }
  return start;
}

}  // namespace memprof::llama_cpp

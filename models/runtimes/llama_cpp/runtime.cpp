// The runtimes `llama.cpp` and `ollama`, which llama.cpp's own library sizes.
#include "base/os/host.hpp"
#include "built_with.hpp"
#include "models/formats/config.hpp"
#include "models/runtimes/llama_cpp/model.hpp"
#include "models/runtimes/llama_cpp/speed.hpp"
#include "profile/finalise.hpp"
#include "profile/findings.hpp"
#include "profile/runs.hpp"

namespace memprof::llama_cpp {
namespace {

constexpr const char* ollama_key = "ollama";
/// LLAMA_MAX_SEQ.
constexpr std::int64_t most_sequences = 256;
constexpr std::int64_t largest_ubatch = 65536;
/// llama.cpp rounds each cache up to a multiple of this many cells.
constexpr std::int64_t cell_step = 256;
/// It keeps about 50 bytes on the host for each cell, even to size a cache.
constexpr std::int64_t most_cells = 1 << 24;

/// Moves a command's settings into the options that stand for them.
RunnerOptions with_settings_as_options(RunnerOptions options) {
  auto& settings = options.settings;
  if (setting_of(options, "flash-attn") == "off") {
    options.attention = Attention::eager;
    settings.erase("flash-attn");
  }
  if (!options.gpu_layers) options.gpu_layers = counted_setting(options, "gpu-layers");
  if (options.gpu_layers || setting_of(options, "gpu-layers") == "all")
    settings.erase("gpu-layers");
  const std::string type = setting_of(options, "cache-type-k");
  const bool is_option = type == setting_of(options, "cache-type-v") &&
                         (type == "f16" || type == "q8_0" || type == "q4_0");
  if (is_option && type != "f16" && options.kv_dtype == KvDtype::model)
    set_option(options, "kv_dtype", type);
  if (is_option || options.kv_dtype != KvDtype::model)
    std::erase_if(settings,
                  [](const auto& setting) { return setting.first.starts_with("cache-type-"); });
  options.runtime_version.reset();
  return settled(options);
}

/// A step towards host caches that the RAM has room for. Unset if it has, or there is none left.
std::optional<Workload> with_less_caching(const Run& run, Workload workload) {
  const std::int64_t left = spare_ram(run).value_or(0);
  if (left >= 0) return std::nullopt;
  auto host = run.memory.host_buffers;
  auto& settings = workload.options.settings;
  const std::int64_t cache_mib = (host["prompt_cache"] + left) / mib;
  const bool is_changed =
      (cache_mib < 0 && host["checkpoints"] > 0 &&
       settings.emplace("ctx-checkpoints", std::to_string(least_checkpoints)).second) ||
      settings.emplace("cache-ram", std::to_string(std::max<std::int64_t>(0, cache_mib))).second;
  return is_changed ? std::optional(workload) : std::nullopt;
}

}  // namespace

const FlagTable& flag_table() {
  static const FlagTable table(
#include "embedded/flags.json.inc"
  );
  return table;
}

Model::Model(const Request& asked) : LoadedModel(asked), ram_bytes(asked.ram_bytes) {
  Workload workload{.dtype = Dtype::stored, .options = with_settings_as_options(request.options)};
  RunnerOptions& options = workload.options;
  for (const std::int64_t batch : request.batches) check_range("--batch", batch, 1, most_sequences);
  check_range("--parallel", counted_setting(options, "parallel").value_or(1), 1, most_sequences);
  check_range("--ubatch", options.prefill_chunk.value_or(1), 1, largest_ubatch);
  check_range("--gpu-layers", options.gpu_layers.value_or(0), 0, largest_context);
  try {
    source = load_gguf_source(request);
  } catch (const InputError& error) {
    throw InputError(
        fmt::format("cannot size {} for llama.cpp: {}", in_quotes(request.model), error.what()));
  }
  info = source.info;
  constexpr std::string_view longer = ".context_length=int:";
  const std::string overrides = setting_of(options, "override-kv");
  if (const std::size_t at = overrides.find(longer); at != std::string::npos)
    info.max_context = parse_count(split_at(overrides.substr(at + longer.size()), ',')[0],
                                   "--override-kv's context");
  installed = request.engine == EngineChoice::installed;
  all_layers = source.gguf.setting("block_count").value_or(0) + 1;
  if (options.gpu_layers >= all_layers) options.gpu_layers.reset();
  if (!request.remote_files.empty())
    notes.push_back(fmt::format("From the header of {}.", request.model));
  if (is_own_machine && !ram_bytes) ram_bytes = total_host_bytes();

  const std::int64_t limit = info.max_context.value_or(0);
  if (is_ollama() && request.contexts.empty()) options.settings["ctx-size"] = "auto";
  has_open_context = request.contexts.empty() && options.settings.contains("ctx-size");
  // A command's own -c is a context for each of its slots, unless they share one cache.
  const std::int64_t given = counted_setting(options, "ctx-size").value_or(0);
  const bool is_shared = setting_of(options, "kv-unified") == "true";
  const std::int64_t streams = is_shared ? 1 : counted_setting(options, "parallel").value_or(1);
  add_workloads(
      workload,
      !has_open_context
          ? default_contexts(limit, cell_step / 2)
          : std::vector{given > 0 ? std::clamp<std::int64_t>(given / streams, 1, limit) : limit});
  has_open_context &= given == 0;
}

bool Model::is_ollama() const { return runtime_key(request.options) == ollama_key; }

Target Model::start(const DeviceChoice& device, const JobCallbacks& callbacks) const {
  const Gpu& machine = std::get<Gpu>(device);
  return {
      .size = [this, machine, library = std::make_shared<Library>(machine, callbacks.should_stop),
               should_stop = callbacks.should_stop](const Workload& workload, const Trial& trial) {
        try {
          return size(*library, machine, workload, trial, should_stop);
        } catch (const InputError& error) {
          throw InputError(
              fmt::format("llama.cpp cannot start {}: {}", in_quotes(info.name), error.what()));
        }
      }};
}

RunnerOptions Model::server_options(const Workload& workload, const Gpu& machine) const {
  RunnerOptions options = workload.options;
  auto& settings = options.settings;
  settings.insert(source.named.options.settings.begin(), source.named.options.settings.end());
  if (is_ollama()) add_ollama_settings(*this, workload, machine, options);
  if (workload.batch > 1) settings.emplace("parallel", std::to_string(workload.batch));
  const std::int64_t slots = counted_setting(options, "parallel").value_or(workload.batch);
  const bool is_shared = setting_of(options, "kv-unified") == "true";
  settings.emplace("ctx-size", std::to_string(round_up(workload.context, cell_step) *
                                              (is_shared ? workload.batch : slots)));
  if (options.gpu_layers || !settings.contains("gpu-layers"))
    settings["gpu-layers"] = std::to_string(options.gpu_layers.value_or(all_layers.value_or(0)));
  if (options.attention != Attention::fused) settings["flash-attn"] = "off";
  if (options.kv_dtype != KvDtype::model)
    settings["cache-type-k"] = settings["cache-type-v"] = name_of(options.kv_dtype);
  if (options.prefill_chunk > usual_logical_batch && request.arguments.empty())
    settings.emplace("batch-size", std::to_string(options.prefill_chunk.value_or(0)));
  return options;
}

Start Model::ask(Library& library, const RunnerOptions& server, std::int64_t users) const {
  RunnerOptions options = server;
  auto& settings = options.settings;
  for (const auto& [setting, value] : source.outlined) settings[setting] = value;
  settings.erase("spec-draft-hf");
  // It changes nothing else, so the answer without it serves.
  const auto cache_mib = counted_setting(options, "cache-ram");
  check_range("--cache-ram", cache_mib.value_or(0), 0, INT32_MAX);
  if (cache_mib) settings.erase("cache-ram");
  // With these two fixed it could change nothing, and takes time to find that out.
  if (counted_setting(options, "gpu-layers") && counted_setting(options, "ctx-size"))
    settings["fit"] = "off";
  Words arguments = flag_table().write_flags({.options = options});
  // Of two overrides that match a tensor, the first that was typed wins.
  const auto typed = [&](const char* key) { return flag_table().position(request.arguments, key); };
  if (const auto first = std::ranges::find(arguments, "-ot");
      first != arguments.end() &&
      typed("override-tensor") > std::min(typed("cpu-moe"), typed("n-cpu-moe")))
    std::rotate(first, first + 2, arguments.end());
  arguments.insert(arguments.end(), {"-m", settings["model"]});
  Start start = library.start({arguments, users});
  if (cache_mib) start.places.back().buffers["prompt_cache"] = *cache_mib * mib;
  return start;
}

Outcome Model::size(Library& library, const Gpu& machine, Workload workload, const Trial& trial,
                    const std::function<bool()>& should_stop) const {
  if (auto& settings = workload.options.settings; trial.chooses_settings) {
    // Ollama's default is no limit, and one user has no need of the server's four slots.
    if (is_ollama()) settings.erase("ctx-size");
    if (!is_ollama() && workload.batch == 1 && !counted_setting(workload.options, "parallel"))
      settings["parallel"] = "1";
  }
  Outcome outcome{.run = run_by_rule(machine, workload), .deployment = source.named};
  Run& run = outcome.run;
  const RunnerOptions& options = outcome.deployment->options = server_options(workload, machine);
  if (counted_setting(options, "ctx-size") > most_cells) {
    if (trial.purpose != Purpose::search)
      throw InputError(fmt::format("memprof sizes up to {} tokens over all the slots", most_cells));
    run.status = Status::out_of_memory;
    return outcome;
  }
  const bool is_own =
      installed && (trial.purpose == Purpose::sweep || trial.purpose == Purpose::answer);
  std::string version = is_own ? any_version : MEMPROF_LLAMA_CPP_VERSION;
  const Start start =
      is_own ? start_installed(*this, *outcome.deployment, machine, version, should_stop)
             : ask(library, options, workload.batch);
  run.engine = {.name = is_own ? "llama-server" : library_engine, .version = version};
  judge_start(run, start, *this, machine, trial.margin_of(machine));
  if (const auto frugal = with_less_caching(run, workload);
      frugal && trial.chooses_settings && !is_ollama())
    return size(library, machine, *frugal, trial, should_stop);

  if (is_own) workload.options.runtime_version = version;
  if (has_open_context && workload.options.settings.contains("ctx-size") &&
      start.slot_context > 0 && start.slot_context < workload.context) {
    run.notes.push_back(fmt::format("{} chooses this context by itself; the model's limit is {}.",
                                    runtime_of(request.options).name, workload.context));
    workload.context = start.slot_context;
  }
  run.workload = workload;
  run.label = fmt::format("batch {}, context {}", workload.batch, workload.context);
  explain(run, {"time", "bound"}, "memprof has no graph that generates tokens");
  if (!is_own && !start.embeds && run.status == Status::ok)
    add_speeds(run, start, cards_in(machine), request.ram_gb_per_s);
  if (!start.error && (!request.arguments.empty() || is_ollama()))
    outcome.users = judge_users(run, start);
  if (!is_own) add_caveats(run, start, request);
  if (is_ollama()) outcome.deployment.reset();
  if (trial.purpose == Purpose::answer && request.arguments.empty())
    run.notes.push_back(ollama_remark(workload, start, all_layers.value_or(0)));
  return outcome;
}

namespace {

RuntimeModule module_of(std::vector<std::string> keys, const char* name, const char* description) {
  return {.keys = std::move(keys),
          .name = name,
          .description = description,
          .takes =
              "--dtype=stored --kv-cache=static --kv-dtype=q8_0 --kv-dtype=q4_0 --attention=fused "
              "--attention=eager --prefill-chunk --ubatch --gpu-layers --ram --ram-bandwidth",
          .limits =
              ". The file fixes the weights' types, and --gpu names the cards, as A+B for several",
          .format = ModelFormat::gguf,
          .batch_noun = "slot",
          .follows_rules = true,
          .load = [](const Request& request) -> std::unique_ptr<LoadedModel> {
            return std::make_unique<Model>(request);
          }};
}

bool add_both() {
  RuntimeModule server = module_of({"llama.cpp", "llama-cpp", "llama_cpp", "llamacpp"}, "llama.cpp",
                                   "llama-server on CUDA");
  server.versions = {{MEMPROF_LLAMA_CPP_VERSION}};
  server.takes += " --engine=installed";
  server.flags = flag_table;
  RuntimeModule ollama =
      module_of({ollama_key}, "Ollama", "llama-server on CUDA, as Ollama starts it");
  ollama.owns_ollama_store = true;
  return add_runtime(server) && add_runtime(ollama);
}

}  // namespace

extern "C" const bool memprof_runtime_llama_cpp = add_both();

}  // namespace memprof::llama_cpp

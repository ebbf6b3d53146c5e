#include "cli/commands/bindings.hpp"

#include "cli/commands/completion.hpp"
#include "models/runtimes/options.hpp"

#include <memory>
#include <set>

namespace memprof::cli {
namespace {

// With vLLM's names for them.
constexpr const char* context_names = "--context,--max-model-len";
constexpr const char* tp_names = "--tp,--tensor-parallel-size";

CLI::Option* add_flag(CLI::App& app, const char* name, Flag& flag, const char* value,
                      const char* help) {
  return app
      .add_option_function<std::string>(
          name, [&flag](const std::string& text) { flag = text; }, help)
      ->type_name(value);
}

CLI::Option* add_flag(CLI::App& app, const char* names, RequestFlags& f, const char* value,
                      const char* help) {
  return add_flag(app, names, f.values[split_at(names, ',')[0]], value, help);
}

/// `formats` is for the help, as "text|json".
void add_output_flags(CLI::App& app, OutputFlags& flags, const char* formats) {
  CLI::Option* format = app.add_option("--format", flags.format_name, "The output's format [text]")
                            ->type_name(formats);
  app.add_flag("--json", flags.json, "Short for --format json")->excludes(format);
  app.add_flag("--si", flags.si, "Show GB and MB, not GiB and MiB");
}

void add_report_flags(CLI::App& app, OutputFlags& flags,
                      const char* formats = "text|markdown|html|csv|json|trace") {
  app.add_flag("--details", flags.details, "Add the settings, the limits on speed and the methods");
  add_output_flags(app, flags, formats);
}

/// `bind` adds the flags, which `run` then gets.
template <class Flags, class Bind>
Command add_command(CLI::App& parent, const char* name, const char* help, int (*run)(const Flags&),
                    const Bind& bind) {
  const auto flags = std::make_shared<Flags>();
  CLI::App* app = parent.add_subcommand(name, help);
  bind(*app, *flags);
  return {.app = app, .run = [flags, run] { return run(*flags); }};
}

void add_model_flags(CLI::App& app, RequestFlags& f) {
  add_flag(
      app, "--model", f, "MODEL",
      "A preset, config.json, folder or ORG/REPO; a GGUF file, ORG/REPO:QUANT or Ollama's name");
  add_flag(app, "--revision", f, "REF", "A hub model's branch, tag or commit [main]");
  add_flag(app, "--dtype", f, "LIST", "auto, fp32, fp16, bf16, fp8, int8, int4 [auto]");
  add_flag(app, "--gpu", f, "LIST",
           "Virtual GPUs (memprof list gpus); for GGUF, A+B is one machine");
}

void add_host_flags(CLI::App& app, RequestFlags& f) {
  add_flag(app, "--ram", f, "SIZE",
           "For GGUF: the machine's RAM [no limit; with no --gpu, this one's]");
  add_flag(app, "--ram-bandwidth", f, "GB/S", "For GGUF: that RAM's peak rate [80]");
}

void add_engine_flags(CLI::App& app, RequestFlags& f) {
  add_host_flags(app, f);
  add_flag(app, "--gpu-memory", f, "SIZE", "A virtual GPU's capacity, as 12GiB");
  add_flag(app, "--new-tokens", f, "N", "Decode steps [32]");
  add_flag(app, "--engine", f, "auto|builtin|installed",
           "Installed is your own Transformers, vLLM, SGLang or llama-server [auto]");
  add_flag(app, "--python", f, "PATH", "The installed engine's Python [the environment's]");
}

/// Those that have these keys, or else all.
void add_runner_flags(CLI::App& app, RequestFlags& f, const std::set<std::string>& keys = {}) {
  const Words names = runtimes_taking({"--runtime"});
  add_flag(app, "--runtime", f, "NAME",
           (joined(names) + "; may end in @VERSION [" + names[0] + "]").c_str());
  add_flag(app, "--max-num-batched-tokens", f, "TOKENS", "vLLM's step [its default]");
  if (keys.empty()) add_flag(app, "--ubatch", f, "TOKENS", "llama.cpp's step [512]");
  for (const auto& [text, value, choices] : values_of({})) {
    if (text.help == nullptr || (!keys.empty() && !keys.contains(text.key))) continue;
    const std::string spelled = text.flag() + text.synonyms;
    Flag& flag = f.values[text.flag()];
    if (text.value == nullptr) {
      app.add_flag_callback(spelled, [&flag] { flag = ""; }, text.help);
    } else {
      add_flag(app, spelled.c_str(), flag, text.value, text.help);
    }
  }
}

void bind_run(CLI::App& app, RunFlags& flags) {
  RequestFlags& f = flags.request;
  add_model_flags(app, f);
  add_engine_flags(app, f);
  add_flag(app, context_names, f, "LIST", "Prompt + new tokens, as 512,4k [up to six]");
  add_flag(app, "--batch", f, "LIST", "Sequences at once [1]");
  add_flag(app, "--device", f, "cpu|cuda[:N]", "Real hardware [cuda, or else a virtual T4]");
  add_flag(app, "--weights", f, "synthetic|real", "real loads safetensors [synthetic]");
  add_flag(app, "--repeats", f, "N", "Timed passes on real hardware; 0 is none [10]");
  add_flag(app, "--tokens", f, "FILE", "Token ids to measure quality over");
  add_flag(app, "--calibrate", f, "PROFILE", "Predict for the host that timed this profile");
  add_runner_flags(app, f);
  add_flag(app, tp_names, f, "N", "Split the model over N virtual GPUs; figures are per GPU [1]");
  app.add_option("--input-shape", f.input_shapes,
                 "For a TorchScript file: each input, as 8x512:int64")
      ->type_name("SHAPE");
  app.add_flag("--no-advice", flags.no_advice, "Try no changes");
  add_flag(app, "--launcher", flags.launcher, "COMMAND",
           "Starts each worker, as \"srun --gres=gpu:1\"");
  add_flag(app, "--jobs", flags.jobs, "N",
           "Workers at once [1; more for a long job on virtual GPUs]");
  app.add_flag("--resume", flags.resume, "Make only the runs that the profile lacks");
  add_flag(app, "-o,--output", flags.profile_path, "FILE", "Where the profile goes [profile.json]");
  add_report_flags(app, flags.output);
}

void bind_fit(CLI::App& app, QuestionFlags& flags) {
  RequestFlags& f = flags.request;
  add_model_flags(app, f);
  add_engine_flags(app, f);
  add_flag(app, "--batch", f, "LIST", "Find the longest context for this batch [1]");
  add_flag(app, context_names, f, "LIST", "Find the largest batch, or a GGUF model's placement");
  add_runner_flags(app, f);
  add_flag(app, tp_names, f, "LIST", "Numbers of GPUs that share the model [1]");
  add_flag(app, "--margin", f, "PERCENT",
           "The share of the card that stays free [5%; for vllm, 0]");
  add_output_flags(app, flags.output, "text|markdown|html|csv|json");
}

void bind_plan(CLI::App& app, QuestionFlags& flags) {
  RequestFlags& f = flags.request;
  add_model_flags(app, f);
  app.get_option("--dtype")->description("auto, fp32, fp16, bf16, fp8, int8, int4 [auto, fp8]");
  app.get_option("--model")->description("A preset, config.json, folder or ORG/REPO");
  app.get_option("--gpu")->description("Cards (memprof list gpus) [all that have a price]");
  add_flag(app, "--users", f, "N", "Who each send a request, read its reply, and send again");
  add_flag(app, "--think-time", f, "TIME", "A user's mean pause before sending again, as 30s [0]");
  add_flag(app, "--requests-per-second", f, "RATE", "In place of --users: requests at random");
  add_flag(app, "--trace", f, "FILE", "Real requests' lengths and times, in CSV or JSON Lines");
  add_flag(app, context_names, f, "N", "The longest prompt + new tokens, as 8k");
  add_flag(app, "--prompt-tokens", f, "N|A-B", "Of each request [the rest of the context]");
  add_flag(app, "--new-tokens", f, "N|A-B", "Of each request [an eighth of the context]");
  add_flag(app, "--shared-prefix", f, "N", "The tokens with which every prompt starts [0]");

  add_flag(app, "--token-time", f, "TIME", "The most that a token may take, as 50ms");
  add_flag(app, "--first-token-time", f, "TIME",
           "And the first [10s, or 1s for each 4k of prompt]");
  add_flag(app, "--percentile", f, "P", "The share of requests that must meet each time [90]");
  add_flag(app, "--acceptance-rate", f, "SHARE", "Of the guesses of a command that speculates");
  add_flag(app, tp_names, f, "LIST", "Numbers of GPUs for one server [every layout]");
  add_flag(app, "--prices", f, "FILE", "A CSV of cards and their prices an hour");

  add_runner_flags(
      app, f,
      {"kv_dtype", "prefill_chunk", "gpu_memory_utilization", "max_num_seqs", "pp", "dp", "ep"});
  app.get_option("--kv-dtype")->description("auto or fp8 [both, without --dtype]");
  app.get_option("--runtime")->description("An engine with a pool, as NAME@VERSION [each]");
  add_output_flags(app, flags.output, "text|markdown|html|csv|json");
}

void bind_check(CLI::App& app, CheckFlags& flags) {
  RequestFlags& f = flags.request;
  add_flag(app, "file", flags.file, "FILE",
           "An engine's YAML, a Kubernetes manifest or a Compose file");
  add_flag(app, "--gpu", f, "LIST", "The card that it will run on; A+B for llama-server on both");
  add_host_flags(app, f);
  add_flag(app, "--gpu-memory", f, "SIZE", "That card's capacity, as 12GiB");
  add_flag(app, "--users", f, "N", "Who must be served at once [1]");
  add_flag(app, "--context", f, "N", "The tokens that each of them holds [the server's longest]");
  add_flag(app, "--service", flags.service, "NAME", "Which server, where the file has several");
  add_flag(app, "--model", f, "MODEL", "In place of a model whose path is on another machine");
  add_flag(app, "--runtime", f, "NAME@VERSION",
           "The engine's version [its image's, or the newest that is known]");
  add_flag(app, "--engine", f, "auto|builtin|installed",
           "Installed starts your own engine above a virtual card [auto]");
  add_flag(app, "--python", f, "PATH", "The installed engine's Python [the environment's]");
  add_flag(app, "-o,--output", flags.profile_path, "FILE", "Where to save the profile [nowhere]");
  add_report_flags(app, flags.output);
}

/// `bind`, for a command that also takes an engine's command line.
template <class Flags>
auto with_command(void (*bind)(CLI::App&, Flags&), const Words& command) {
  return [bind, command](CLI::App& app, Flags& flags) {
    bind(app, flags);
    app.footer(
        "An engine's own command may follow --, as in: -- vllm serve Qwen/Qwen3-8B --max-model-len "
        "8k");
    app.callback([&flags, command] {
      if (!command.empty()) flags.request.command = read_command(command);
    });
  };
}

void bind_report(CLI::App& app, ReportFlags& flags) {
  app.add_option("files", flags.files, "Profiles, PyTorch memory snapshots, or a recording of top")
      ->type_name("FILE")
      ->required();
  add_flag(app, "--llm-url", flags.llm_url, "URL",
           "Send the figures to this OpenAI-compatible API, and add its reading");
  add_flag(app, "--llm-model", flags.llm_model, "NAME",
           "The model there; the key is MEMPROF_LLM_API_KEY");
  add_flag(app, "--llm-timeout", flags.llm_timeout, "SECONDS", "How long to wait for it [120]");
  add_report_flags(app, flags.output, "text|markdown|html|csv|json|trace|folded");
}

void bind_compare(CLI::App& app, CompareFlags& flags) {
  app.add_option("base", flags.base, "The baseline")->type_name("FILE")->required();
  app.add_option("new", flags.next, "What to hold against it")->type_name("FILE")->required();
  add_flag(app, "--max-growth", flags.max_growth, "2%|SIZE",
           "Of the peak, or the loss of a KV pool [2%]");
  add_flag(app, "--max-reserved-growth", flags.max_reserved_growth, "PERCENT|SIZE",
           "Of reserved memory [not gated]");
  add_flag(app, "--max-host-growth", flags.max_host_growth, "PERCENT|SIZE",
           "Of the host's peak [not gated]");
  add_flag(app, "--budget", flags.budget, "SIZE", "The largest footprint that a run may have");
  add_flag(app, "--ram", flags.ram, "SIZE", "The machine's RAM, which must hold the host's peak");
  add_flag(app, "--max-slowdown", flags.max_slowdown, "PERCENT",
           "Of a measured phase [time is not gated]");
  app.add_flag("--no-leaks", flags.no_leaks, "Fail if a run of the new profile leaks");
  app.add_flag("--across-devices", flags.across_devices, "Pair runs from different devices");
  add_output_flags(app, flags.output, "text|markdown|html|json");
}

void bind_history(CLI::App& app, HistoryFlags& flags) {
  app.add_option("files", flags.files, "Profiles, which are put in the order of their dates")
      ->type_name("FILE")
      ->required();
  add_flag(app, "--min-change", flags.least_move, "PERCENT",
           "That counts as a step, or as creep [2%]");
  add_output_flags(app, flags.output, "text|markdown|html|json");
}

void bind_exec(CLI::App& app, ExecFlags& flags) {
  add_flag(app, "--gpu", flags.gpu, "LIST", "Virtual GPUs, to rank by cost (memprof list gpus)");
  add_flag(app, "--prices", flags.prices, "FILE", "A CSV of cards and their prices an hour");
  add_flag(app, "--gpu-memory", flags.gpu_memory, "SIZE", "The virtual GPU's capacity, as 12GiB");
  add_flag(app, "--device", flags.device, "cuda[:N]", "A real GPU [cuda, or else a virtual T4]");
  add_flag(app, "--gpu-count", flags.gpu_count, "N", "How many cards, each a run of its own [1]");
  add_flag(app, "--ram", flags.ram, "SIZE", "The RAM of the machine that it is for [no limit]");
  add_flag(app, "--until-healthy", flags.until_healthy, "URL",
           "End a local server once this answers");
  add_flag(app, "--weights", flags.weights, "real|synthetic",
           "Synthetic: from_pretrained needs no checkpoint [real]");
  add_flag(app, "--steps", flags.steps, "N", "End training after N steps of the optimiser");
  app.add_flag("--rerun", flags.rerun, "If out of memory, run it again to find what it needs");
  add_flag(app, "--search", flags.search, "NAME=LOW..HIGH", "Find the largest {NAME} that fits");
  app.add_flag("--no-split", flags.no_split, "For Python: totals alone, which is quicker");
  app.add_flag("--no-stacks", flags.no_stacks, "Name no lines, which is a little quicker");
  app.add_option("--allow-writes", flags.allow_writes,
                 "Let a run that computes zeros change this file or folder")
      ->type_name("PATH")
      ->allow_extra_args(false);
  app.add_flag("--allow-network", flags.allow_network, "Let such a run reach other servers");
  add_flag(app, "--label", flags.label, "NAME", "Pairs the run in `compare` [the program's name]");
  add_flag(app, "-o,--output", flags.profile_path, "FILE", "Where the profile goes [profile.json]");
  add_report_flags(app, flags.output);
  app.footer(
      "The program and its arguments follow --, as in: memprof exec --gpu t4 -- python infer.py\n"
      "The report goes to stderr.");
}

void bind_top(CLI::App& app, TopFlags& f) {
  add_flag(app, "--backend", f.backend, "NAME",
           "nvml, drm, ascend, dcgm, prometheus or replay [the first three]");
  add_flag(app, "--source", f.source, "FILE|URL",
           "A log, a dcgm-exporter's URL, or a saved tree for drm");
  app.add_flag("--demo", f.demo, "Show three simulated GPUs");
  add_flag(app, "--devices", f.devices, "LIST", "As 0,2-3, or all [CUDA_VISIBLE_DEVICES]");
  app.add_flag("--list-devices", f.list_devices, "Print the source's GPUs and exit");
  add_flag(app, "--interval", f.interval, "TIME", "Between samples, as 2 or 500ms [1s]");
  add_flag(app, "--pid", f.pid, "N", "Inspect one process, with or without a GPU");
  add_flag(app, "--load-log", f.load_log, "FILE", "That process's log, if it is not found");
  app.add_flag("--no-system", f.no_system, "Leave out the machine's RAM and CPU");
  app.add_flag("--no-host", f.no_host, "Under WSL, do not ask Windows for the sizes of processes");
  app.add_flag("--once", f.once, "Print one snapshot; of a log, its last");
  add_flag(app, "--record", f.record, "FILE", "Append each snapshot as a line of JSON");
  add_flag(app, "--export-port", f.export_port, "[ADDRESS:]N",
           "Serve the readings to Prometheus [on 127.0.0.1]");
  add_flag(app, "--duration", f.duration, "TIME", "Stop after this long, as 90s or 2h");
  add_output_flags(app, f.output, "text|json|csv");
}

void bind_serve(CLI::App& app, ServeFlags& flags) {
  add_flag(app, "--port", flags.port, "N", "On 127.0.0.1; 0 takes a free one [8470]");
  add_flag(app, "--folder", flags.folder, "DIR", "Where profiles are kept [memprof-profiles]");
  add_flag(app, "--max-queue", flags.max_queue, "N", "Runs that may wait [8]");
  add_flag(app, "--max-run-seconds", flags.max_run_seconds, "N",
           "After which a run is stopped [600]");
  add_flag(app, "--max-body", flags.max_body, "SIZE", "Of a request [8MiB]");
}

void bind_list(CLI::App& app, ListFlags& flags) {
  app.add_option("what", flags.what)->type_name("models|gpus|findings")->required();
  add_output_flags(app, flags.output, "text|markdown|html|json");
}

}  // namespace

std::vector<Command> add_commands(CLI::App& app, const std::vector<std::string>& program) {
  return {
      add_command(app, "run", "Profile a model, save it and print the report", run_command,
                  bind_run),
      add_command(app, "check", "Say whether a vLLM or llama.cpp command will start and serve",
                  check_command, with_command(bind_check, program)),
      add_command(app, "fit", "Find the longest context or the largest batch that fits",
                  fit_command, with_command(bind_fit, program)),
      add_command(app, "plan", "Rank what to rent for a number of users, by cost", plan_command,
                  with_command(bind_plan, program)),
      add_command(app, "exec", "Profile your own PyTorch program, with or without the GPU",
                  exec_command,
                  [&](CLI::App& exec, ExecFlags& flags) {
                    bind_exec(exec, flags);
                    flags.program = program;
                  }),
      add_command(app, "report", "Print the report on saved profiles", report_command, bind_report),
      add_command(app, "compare", "Show what changed, and fail if memory grew", compare_command,
                  bind_compare),
      add_command(app, "history", "Chart many profiles, and name the commits at which memory moved",
                  history_command, bind_history),
      add_command(app, "top", "Watch what is inside the GPUs now", top_command, bind_top),
      add_command(app, "serve", "Run and read profiles in a browser", serve_command, bind_serve),
      add_command(app, "list", "Show the preset models, the virtual GPUs or the warnings' codes",
                  list_command, bind_list),
      add_command(app, "completion", "Print a script that completes these commands in a shell",
                  completion_command,
                  [&](CLI::App& completion, CompletionFlags& flags) {
                    completion.add_option("shell", flags.shell)->type_name("bash|zsh")->required();
                    flags.app = &app;
                  }),
  };
}

}  // namespace memprof::cli

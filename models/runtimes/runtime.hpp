// What a runtime is to the questions above it. Each has a folder beside this file, which registers
// a RuntimeModule; tests/support/toy is the smallest whole example.
#pragma once

#include <functional>
#include <memory>

#include "hardware/devices.hpp"
#include "memprof/job.hpp"
#include "models/footprint/footprint.hpp"
#include "models/runtimes/change.hpp"
#include "models/runtimes/command_line.hpp"
#include "models/runtimes/timing/prediction.hpp"
#include "models/runtimes/timing/serving.hpp"
#include "models/workers/worker.hpp"

namespace memprof {

inline constexpr std::int64_t most_batch = 65536;
inline constexpr std::int64_t most_runs = 1000;
/// A workload's runtime_version until the installed engine has said which it has.
inline constexpr const char* any_version = "installed";

/// Why a workload is sized, which says how much trouble that is worth.
enum class Purpose : std::uint8_t {
  sweep,   ///< For the profile.
  advice,  ///< To price a change.
  search,  ///< For its verdict alone.
  answer,  ///< To confirm what a search by rule found, which is at the limit by design.
};

struct Trial {
  Purpose purpose = Purpose::sweep;
  /// The virtual card shrinks to this. The Run's capacity and headroom stay those of the card.
  std::optional<std::int64_t> capacity_bytes;
  Worker::StepCallback on_step = [](const std::string&) {};
  /// Whether the answer is a command of memprof's making, which may set what was left open.
  bool chooses_settings = false;

  /// The share of `gpu` that stays free.
  double margin_of(const Gpu& gpu) const {
    return 1 - static_cast<double>(capacity_bytes.value_or(gpu.capacity_bytes)) /
                   static_cast<double>(gpu.capacity_bytes);
  }
};

/// A server that gives a paged pool the memory which its start leaves.
struct Pool {
  /// Negative where the rest does not fit.
  std::int64_t bytes = 0;
  /// At the workload's context.
  double users = 0;
  /// Whether the rules' error could turn the verdict on the workload's batch.
  bool is_close = false;
  /// By so much they can miss it.
  std::int64_t error_bytes = 0;
  Serving serving;
};

struct Outcome {
  /// Where it does not start, its status and its error say why.
  Run run;
  /// Those that a server runs at once at this context. 0 if it does not start.
  std::optional<std::int64_t> users;
  /// What the load needs, where the run takes more since its pool fills the card.
  std::optional<std::int64_t> needed_bytes;
  std::optional<Pool> pool;
  /// How the engine is started for this run, if it has a command line.
  std::optional<Deployment> deployment;
  /// Set where only the worker can count the parameters.
  std::optional<Counts> counts;
};

/// A runtime on one device, for one thread.
struct Target {
  /// Throws InputError for a workload that it cannot size, or Stopped.
  std::function<Outcome(const Workload&, const Trial&)> size;
  /// Set if a worker process does that.
  std::optional<Ready> worker;
};

/// A request's model as its runtime has read it, with the workloads that are asked of it.
class LoadedModel {
 public:
  explicit LoadedModel(Request asked);
  virtual ~LoadedModel() = default;

  /// The model must outlive the target. Throws as Worker's constructor does.
  virtual Target start(const DeviceChoice& device, const JobCallbacks& callbacks) const = 0;
  /// Those worth trying on `baseline`, least harmful first.
  virtual std::vector<Change> changes(const Run& baseline) const = 0;
  /// Where layers may stay on the host: the change that has them all on the cards.
  virtual Change unplaced() const {
    return {.apply = [](Workload&) {}};
  }
  /// Other ways to spread the workload of `whole`, which has had that change. The last takes least.
  virtual std::vector<Change> placements(const Run& /*whole*/, double /*margin*/) const {
    return {};
  }
  /// The change that sets one axis to `value`.
  virtual Change resized(Axis axis, std::int64_t value) const;
  /// Adds what the runtime knows of a change's cost beyond its rerun.
  virtual void price(Recommendation&, const Change&, const Run& /*baseline*/,
                     const Run& /*trial*/) const {}
  /// Null unless the model has a config.json.
  virtual const ModelSpec* spec() const { return nullptr; }

  void use(std::vector<DeviceChoice> chosen);
  std::int64_t runs() const {
    return std::ssize(workloads) * std::max<std::int64_t>(1, std::ssize(devices));
  }

  const Request request;
  ModelInfo info;
  std::vector<std::string> notes;
  /// With none, the sweep chooses.
  std::vector<DeviceChoice> devices;
  /// For each device: by dtype, then batch, then rising context.
  std::vector<Workload> workloads;
  /// Whether the user's own engine sizes it.
  bool installed = false;
  Predictor predictor;
  /// Set if layers may stay on the host: the gpu_layers that leaves none there.
  std::optional<std::int64_t> all_layers;
  /// Set if the command has the engine shorten its context until it fits, down to this.
  std::optional<std::int64_t> least_self_fitted_context;
  /// Whether `devices` is the machine that memprof runs on.
  bool is_own_machine = false;
  /// For a server with a pool: its flag for the requests that run at once.
  const char* sequences_flag = "";

 protected:
  /// Adds `workload` at each of the request's batches and contexts, or else at `usual_contexts`.
  /// Throws InputError for a context that `info` rules out.
  void add_workloads(Workload workload, const std::vector<std::int64_t>& usual_contexts);
};

struct RuntimeVersion {
  /// The release that was checked. Empty where the runtime stands for no one program.
  std::string_view name;
  const ExecutionStyle* style = &serving_style;
};

enum class ModelFormat : std::uint8_t { checkpoint, gguf };

struct RuntimeModule {
  /// For --runtime: its key, and then any other spellings.
  std::vector<std::string> keys;
  /// For a verdict, and for the list of what a report assumes.
  const char* name = "";
  const char* description = "";
  /// The newest first.
  std::vector<RuntimeVersion> versions = {{}};
  /// The flags of `run` that it takes, as first_not_taken reads them. Any other is refused.
  std::string takes;
  /// Ends such a refusal.
  const char* limits = "";
  ModelFormat format = ModelFormat::checkpoint;
  /// Whether a name in Ollama's store implies it.
  bool owns_ollama_store = false;
  /// What its batch counts.
  const char* batch_noun = "sequence";
  /// It sizes a workload at once, with no LibTorch, and for the catalogue's cards alone.
  bool follows_rules = false;
  /// Its outcomes have a Pool. It keeps a margin of its own, and can be rented.
  bool has_pool = false;
  /// For such a one: the setting with which it takes no images.
  const char* text_only_setting = "";
  /// The flags that one machine adds, of a server on several, to find the `first`.
  std::string (*node_flags)(std::int64_t rank, const std::string& first) = nullptr;
  /// And the draft model that those options name, if any. Throws InputError.
  std::string (*draft_of)(const RunnerOptions&) = [](const RunnerOptions&) {
    return std::string();
  };
  /// Null if it has no command line.
  const FlagTable& (*flags)() = nullptr;
  /// Throws InputError.
  std::unique_ptr<LoadedModel> (*load)(const Request&) = nullptr;
};

/// For the definition of `extern "C" const bool memprof_runtime_FOLDER`, by which CMake's
/// memprof_runtime links the folder in.
bool add_runtime(RuntimeModule runtime);
const std::vector<RuntimeModule>& runtimes();
/// A blank one where a later memprof wrote the profile.
const RuntimeModule& runtime_of(const RunnerOptions& options);
/// `text` may end in @VERSION. Throws InputError.
void choose_runtime(RunnerOptions& options, std::string_view text);

/// The index among its runtime's versions. One that is not among them gets the newest; or, for a
/// runtime with a pool, the last before it.
std::size_t version_index(const RunnerOptions& options);
/// With every default filled in, and the version as the runtime has it: 5.9.0 is 5.9. Throws
/// InputError for a version that it does not have, unless it has a pool.
RunnerOptions settled(RunnerOptions options);
/// As "Transformers 5.27".
std::string runtime_name(const RunnerOptions& options);

inline const ExecutionStyle& style_of(const RunnerOptions& options) {
  return *runtime_of(options).versions[version_index(options)].style;
}
/// The attention that runs, which is not always the one that was asked for.
Attention attention_used(const ModelSpec& model, const RunnerOptions& options);

/// Those that the request names, of the ones that its runtime can use. Throws InputError.
std::vector<DeviceChoice> named_devices(const Request& request);
/// Checks what does not depend on the model. Throws InputError.
void check_request(const Request& request);
/// Checks the request first. Throws InputError.
std::unique_ptr<LoadedModel> load_model(const Request& request);

/// Up to six, doubling up to the model's limit or 32k, each with room for a prompt.
std::vector<std::int64_t> default_contexts(std::int64_t max_context, std::int64_t new_tokens);
/// The command for `deployment`, with the other flags of the request's own, if it came from one.
std::string command_for(const Request& request, const Deployment& deployment);
/// For ModelInfo::digest.
std::string digest_of(std::string_view text);
/// With no figures yet.
Run run_by_rule(const Gpu& gpu, const Workload& workload);

}  // namespace memprof

// What Python's hook records into, through ctypes. The hook calls it from one thread at a time.
#include <span>

#include "analysis/timing/recorded_calls.hpp"
#include "hardware/card_file.hpp"
#include "hardware/context.hpp"
#include "profile/finalise.hpp"
#include "profile/findings.hpp"
#include "profile/run_fields.hpp"
#include "profile/runs.hpp"
#include "recording/frames.hpp"
#include "recording/replay.hpp"
#include "recording/summarise.hpp"

namespace memprof {
namespace {

/// What only Python can ask PyTorch.
struct Facts {
  /// Its device, PyTorch's own peaks, the reads, and how it trains.
  Run run;
  std::string libtorch;
  std::string cuda;
  std::string uuid;
  std::int64_t used_bytes = 0;
  std::int64_t reserved_bytes = 0;
  std::int64_t failed_requests = 0;
  /// Of a KV cache outside PyTorch's allocator.
  std::int64_t pool_bytes = 0;
  std::int64_t step_bytes = 0;
  /// By NameId.
  std::vector<std::string> names;
  /// Why the events stopped, if they did.
  std::optional<std::string> no_split;
  std::optional<std::int64_t> picked_token;
  /// What the hook did in place of the real thing.
  std::vector<std::string> notes;
  std::vector<Finding> findings;
};

void describe(auto& f, Facts& facts) {
  f.required("run", facts.run);
  f.required("libtorch", facts.libtorch);
  f.required("cuda", facts.cuda);
  f.required("uuid", facts.uuid);
  f.required("used_bytes", facts.used_bytes);
  f.required("reserved_bytes", facts.reserved_bytes);
  f.required("failed_requests", facts.failed_requests);
  f.required("pool_bytes", facts.pool_bytes);
  f.required("step_bytes", facts.step_bytes);
  f.required("names", facts.names);
  f.always("no_split", facts.no_split);
  f.always("picked_token", facts.picked_token);
  f.required("notes", facts.notes);
  f.required("findings", facts.findings);
}

/// By device. Never destroyed: Python saves while the process exits.
auto* const replays = new std::map<std::int64_t, Replay>;

auto* const calls = new RecordedCalls;

/// The stacks that Python has numbered, and the shapes that it has seen them make.
class PythonStacks {
 public:
  bool has_backward() const { return has_backward_; }

  void add(const Json& news) {
    has_backward_ = news.at("has_backward");
    for (const Json& stack : news.at("stacks")) {
      std::vector<Known*>& frames = stacks_.emplace_back();
      for (const Json& frame : stack)
        frames.push_back(&*frames_.try_emplace({frame.at(0), frame.at(1), frame.at(2)}).first);
    }
    for (const Json& one : news.at("shapes"))
      shapes_[{one.at("stack"), one.at("bytes")}].push_back(one.at("shape"));
  }

  StackSource source(const Names& modules) {
    return {
        .frames = [this](StackId stack) { return frames_of(stack); },
        .modules = modules,
        .shapes = [this](StackId stack, std::int64_t bytes) { return shapes_[{stack, bytes}]; }};
  }

 private:
  /// By file, line and function. Each is worded when it is first reported.
  using Frames = std::map<std::tuple<std::string, std::int64_t, std::string>, std::optional<Frame>>;
  using Known = Frames::value_type;

  std::vector<Frame> frames_of(StackId stack) {
    std::vector<Frame> frames;
    for (Known* known : stacks_.at(stack)) {
      const auto& [file, line, function] = known->first;
      std::optional<Frame>& frame = known->second;
      if (!frame) frame = python_frame({file, line, function}, project_);
      if (frame) frames.push_back(*frame);
    }
    return frames;
  }

  std::filesystem::path project_ = project_folder();
  bool has_backward_ = false;
  Frames frames_;
  std::vector<std::vector<Known*>> stacks_ = {{}};
  std::map<std::pair<StackId, std::int64_t>, std::vector<std::string>> shapes_;
};

auto* const stacks = new PythonStacks;

Replay& replay_of(std::int64_t device) {
  return replays->try_emplace(device, Labels::afterwards).first->second;
}

std::vector<std::string> notes_on(const Run& run, const Facts& facts) {
  std::vector<std::string> notes = facts.notes;
  if (facts.picked_token) {
    notes.push_back(fmt::format("Every token picked is id {}, so no generation stopped early.",
                                *facts.picked_token));
  }
  if (fills_card(run)) {
    notes.emplace_back(
        "The engine sizes its KV cache to fill its share of the card, so any saving makes the "
        "cache larger.");
    return notes;
  }
  if (run.training) return notes;
  if (run.phases.size() == 1 && run.phases[0].name == "forward" && run.memory.kv_cache_bytes == 0)
    notes.emplace_back("No KV cache was recognised; if there is one, it is in another category.");
  const Split split = run.memory.at_peak.value_or(Split{});
  if (4 * split[Category::other] > split.total() && !run.phases.empty() && !facts.no_split) {
    notes.emplace_back(
        R"(Much of the peak is "other": it was allocated outside any call of a module.)");
  }
  return notes;
}

/// It grows after the warm-up, and the steps that follow need as much as the warm-up's did. A
/// higher peak, as that of compiling, came before it and does not come again.
void add_pool(Run& run, const Facts& facts, Split serving) {
  Memory& m = run.memory;
  const std::int64_t bytes = facts.pool_bytes;
  serving[Category::activations] += facts.step_bytes;
  if (facts.step_bytes > 0 && !facts.no_split && m.peak_bytes > serving.total()) {
    m.peak_bytes = m.peak_allocated_bytes = serving.total();
    m.at_peak = serving;
    m.activations_bytes = serving[Category::activations];
    m.roles_at_peak = {};
    m.groups_at_peak.clear();
    m.peak_phase.reset();
    run.stacks.reset();
  }
  // It has emptied PyTorch's cache, and has limited what that may take again.
  if (facts.step_bytes > 0)
    m.peak_reserved_bytes = std::max(facts.reserved_bytes, m.peak_allocated_bytes.value_or(0));
  for (auto* figure :
       {&m.peak_bytes, &m.peak_allocated_bytes, &m.peak_reserved_bytes, &m.kv_cache_bytes}) {
    if (*figure) **figure += bytes;
  }
  if (m.at_peak) (*m.at_peak)[Category::kv_cache] += bytes;
  if (run.stacks)
    run.stacks->at_peak.insert(run.stacks->at_peak.begin(),
                               {.role = name_of(Role::kv_cache), .bytes = bytes, .tensors = 1});
  run.notes.emplace_back(
      "The KV cache is mapped outside PyTorch's allocator. Its final size is added to each peak.");
}

/// Null for a real card that the catalogue lacks.
const Gpu* card_of(const Device& device) {
  const char* file = std::getenv(exec_card_variable);
  if (file == nullptr || *file == 0) return look_up_gpu(device.name);
  static const auto* const card = new Gpu(read_card_file(file));
  return card;
}

Profile profile_of(const Json& json) {
  const auto facts = from_json_value<Facts>(json);
  Profile profile{.producer = Producer::exec,
                  .environment = {.libtorch = facts.libtorch, .cuda = facts.cuda},
                  .runs = {facts.run}};
  Run& run = profile.runs[0];
  measure_context(run, facts.uuid, facts.used_bytes, facts.reserved_bytes + facts.pool_bytes);
  const Names names = [&](NameId id) { return facts.names.at(id); };
  Recorder& recorder = replay_of(run.device.index.value_or(0)).recorder();
  run.stacks = describe_stacks(summarise(recorder, names, run), stacks->source(names));
  if (run.stacks) run.stacks->has_backward = stacks->has_backward();
  profile.notes = notes_on(run, facts);
  for (const Finding& finding : facts.findings) add_finding(run, finding);

  const Memory& theirs = facts.run.memory;
  if (facts.no_split || run.memory.peak_bytes != theirs.peak_bytes) {
    forget_split(run, facts.no_split.value_or(
                          "the peak is not in the part of the allocator's history that was read"));
    run.memory.peak_phase.reset();
    run.memory.groups_at_peak.clear();
    run.stacks.reset();
    run.leak.reset();
  }
  run.memory.peak_bytes = theirs.peak_bytes;
  run.memory.peak_reserved_bytes = theirs.peak_reserved_bytes;
  if (facts.pool_bytes > 0) add_pool(run, facts, recorder.ledger().current());
  if (!run.out_of_memory && facts.failed_requests > 0)
    warn(run, "unseen_failure", "The program ran out of memory at least once.");
  explain(run, {"time", "bound", "trace", "sensors", "quality"}, "exec does not measure that");
  calls->add(json.at("calls"), card_of(run.device));
  if (facts.no_split) {
    run.unavailable["time"] = *facts.no_split;
  } else if (fills_card(run)) {
    run.unavailable["time"] = "a server's steps are not recorded";
  } else if (replays->size() > 1) {
    run.unavailable["time"] = "one process launched on several cards";
  } else {
    calls->describe(run);
    if (const std::string why = json.at("why_untimed"); !why.empty()) run.unavailable["time"] = why;
    if (const std::int64_t products = json.at("products_outside"); products > 0 && !run.training) {
      warn(run, "products_outside",
           "{products} matrix products ran outside every module, and no time includes them.",
           {{"products", products}});
    }
  }
  finalise(run);
  return profile;
}

/// Null, or what went wrong.
template <class Action>
const char* guarded(Action action) noexcept {
  static std::array<char, 1024> problem;
  try {
    action();
    return nullptr;
  } catch (const std::exception& error) {
    std::snprintf(problem.data(), problem.size(), "%s", error.what());
    return problem.data();
  }
}

}  // namespace

extern "C" {

MEMPROF_API const char* memprof_hook_record(int device, const Event* events, std::size_t bytes) {
  return guarded([&] {
    Replay& replay = replay_of(device);
    for (const Event& event : std::span(events, bytes / sizeof(Event))) replay.play(event);
  });
}

MEMPROF_API const char* memprof_hook_add_stacks(const char* news) {
  return guarded([&] { stacks->add(parse_json(news)); });
}

MEMPROF_API void memprof_hook_forget() {
  replays->clear();
  *calls = {};
}

MEMPROF_API void memprof_hook_live(int device, Split* split) {
  *split = replay_of(device).recorder().ledger().current();
}

MEMPROF_API const char* memprof_hook_save(const char* facts, const char* path) {
  return guarded([&] { profile_of(parse_json(facts)).save(path); });
}
}

}  // namespace memprof

#include "models/runtimes/pooled/remembered.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "base/os/installation.hpp"
#include "base/units.hpp"
#include "models/runtimes/options.hpp"

namespace memprof::pooled {
namespace {

/// The hook logs after this the users that the pool would hold, by context.
constexpr std::string_view users_mark = "memprof: users by context ";
/// Between two cards of one architecture, the driver's share differs by up to this.
constexpr std::int64_t error_bytes = 384 * mib;

struct Footprint {
  std::string version;
  std::string card;
  std::int64_t capacity_bytes;
  std::int64_t context_bytes;
  std::int64_t pool_bytes;
  std::int64_t sequences;
  std::int64_t weights_bytes;
  std::int64_t activation_bytes;
  std::int64_t other_bytes;
  /// By context, up to that of the start.
  std::map<std::int64_t, double> users;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Footprint, version, card, capacity_bytes, context_bytes,
                                   pool_bytes, sequences, weights_bytes, activation_bytes,
                                   other_bytes, users)

/// Empty where there is no cache.
std::filesystem::path file_for(const Model& model, Workload workload, const Gpu& gpu) {
  const RuntimeModule& runtime = runtime_of(workload.options);
  workload.options.runtime_version = model.request.options.runtime_version;
  RunnerOptions options = model.with_defaults(workload, gpu);
  options.settings.erase(runtime.flags().length_setting);
  // Where its share is not known, neither is the pool of another card.
  const std::string cards =
      options.gpu_memory_utilization ? std::to_string(gpu.compute_capability) : gpu.key;
  const Json key = {model.source.config,
                    runtime.keys[0],
                    options.runtime_version.value_or(""),
                    model.request.python,
                    name_of(workload.dtype),
                    cards,
                    runtime.flags().write_flags({.options = options})};
  const std::filesystem::path cache = kernel_cache("");
  return cache.empty() ? cache : cache / (digest_of(key.dump()) + ".footprint.json");
}

/// What one user takes rises with the context, and ever more slowly. So between two that are known,
/// it is no more than the longer's, nor than the shorter's in proportion.
std::optional<double> users_at(const Footprint& known, std::int64_t context) {
  const auto longer = known.users.lower_bound(context);
  if (longer == known.users.end()) return std::nullopt;
  if (longer == known.users.begin()) return longer->second;
  const auto& [shorter, users] = *std::prev(longer);
  return std::max(longer->second, users * real(shorter) / real(context));
}

}  // namespace

void remember(const Model& model, const Gpu& gpu, const Run& run, const std::string& log) {
  const Memory& m = run.memory;
  if (!run.workload || !run.engine || !m.at_peak || m.kv_pool_bytes <= 0) return;
  const std::filesystem::path file = file_for(model, *run.workload, gpu);
  const std::int64_t longest = m.pool_context.value_or(1);
  Footprint found{run.engine->version,
                  gpu.key,
                  gpu.capacity_bytes,
                  gpu.outside_allocator_bytes,
                  m.kv_pool_bytes.value_or(0),
                  m.pool_sequences.value_or(0),
                  (*m.at_peak)[Category::weights],
                  (*m.at_peak)[Category::activations],
                  (*m.at_peak)[Category::workspace] + (*m.at_peak)[Category::other],
                  {{longest, real(m.kv_pool_tokens.value_or(0)) / real(longest)}}};
  if (const std::size_t at = log.rfind(users_mark); at != std::string::npos) {
    const std::size_t first = at + users_mark.size();
    const Json pairs = Json::parse(log.substr(first, log.find('\n', at) - first), nullptr, false);
    if (pairs.is_array()) found.users = pairs;
  }
  if (!file.empty()) write_file(file, Json(found).dump());
}

std::optional<Start> recall(const Model& model, const Workload& workload, const Gpu& gpu) {
  const std::filesystem::path file = file_for(model, workload, gpu);
  Footprint known;
  try {
    known = parse_json(read_text(file, mib));
  } catch (const std::exception&) {
    // The engine is started again.
    return std::nullopt;
  }
  const RuntimeModule& runtime = runtime_of(workload.options);
  const auto length = counted_setting(workload.options, runtime.flags().length_setting);
  const auto users = users_at(known, workload.context);
  const auto longest_users = users_at(known, length.value_or(workload.context));
  if (!users || !longest_users) return std::nullopt;

  Start start{.options = model.with_defaults(workload, gpu),
              .weights_bytes = known.weights_bytes,
              .activation_bytes = known.activation_bytes,
              .workspace_bytes = known.other_bytes,
              .outside_parts = {{"context", gpu.outside_allocator_bytes}}};
  start.options.runtime_version = known.version;
  start.options.max_num_seqs = known.sequences;
  const double share = start.options.gpu_memory_utilization.value_or(1);
  start.pool_bytes = known.pool_bytes +
                     std::llround(share * real(gpu.capacity_bytes - known.capacity_bytes)) -
                     std::max<std::int64_t>(0, gpu.outside_allocator_bytes - known.context_bytes);
  start.error_bytes = gpu.capacity_bytes == known.capacity_bytes ? 0 : error_bytes;
  start.user_bytes = std::llround(real(known.pool_bytes) / *users);
  start.least_pool_bytes = std::llround(real(known.pool_bytes) / *longest_users);
  start.pool_users = *users * std::max(0.0, real(start.pool_bytes) / real(known.pool_bytes));
  // On a smaller card it may fail in ways that only it knows.
  if (start.pool_bytes < known.pool_bytes / 2 || start.pool_bytes < start.least_pool_bytes)
    return std::nullopt;
  start.notes = {
      fmt::format("This follows a real start of {} {} on a virtual {}, which is remembered. "
                  "--engine installed starts it again.",
                  runtime.name, known.version, known.card)};
  return start;
}

}  // namespace memprof::pooled

#include "cli/render/parts.hpp"

#include <algorithm>
#include <utility>

#include "base/text.hpp"
#include "cli/render/view.hpp"
#include "profile/names.hpp"
#include "profile/runs.hpp"

namespace memprof::render {
namespace {

/// As the Python hook names them.
constexpr std::string_view gathered_module = "gathered from shards";

}  // namespace

Part part_for_role(std::string role, std::int64_t bytes) {
  static const std::map<std::string, std::pair<const char*, Hue>> known = {
      {"weights", {"weights", Hue::weights}},
      {"trainable_weights", {"trainable weights", Hue::weights}},
      {"frozen_weights", {"frozen weights", Hue::weights}},
      {"gathered_weights", {"gathered weights", Hue::weights}},
      {"kv_cache", {"KV cache", Hue::kv_cache}},
      {"activations", {"activations", Hue::activations}},
      {"saved_activations", {"saved activations", Hue::activations}},
      {"weight_copies", {"autocast's weights", Hue::activations}},
      {"logits", {"logits and loss", Hue::logits}},
      {"workspace", {"workspace", Hue::workspace}},
      {"gradients", {"gradients", Hue::gradients}},
      {"optimizer_state", {"optimiser state", Hue::optimizer}},
      {"optimizer_temporaries", {"optimiser temporaries", Hue::optimizer}},
      {"communication", {"communication buffers", Hue::other}}};
  if (const auto found = known.find(role); found != known.end())
    return {.name = found->second.first, .bytes = bytes, .hue = found->second.second};
  std::ranges::replace(role, '_', ' ');
  return {.name = role, .bytes = bytes, .hue = Hue::other};
}

namespace {

std::vector<Part> largest_first(std::vector<Part> parts) {
  std::ranges::stable_sort(parts, std::greater{}, &Part::bytes);
  return parts;
}

std::int64_t state_at_peak(const Memory& m) {
  for (const TensorGroup& group : m.groups_at_peak) {
    if (group.category == Category::kv_cache && group.module == recurrent_module)
      return group.bytes;
  }
  return 0;
}

}  // namespace

bool trains(const Run& run) {
  return run.training || run.memory.gradients_bytes || run.memory.optimizer_state_bytes;
}

bool is_cut_short(const Run& run) {
  return run.out_of_memory && run.status != Status::ok && !is_rerun(run);
}

Part part_of(Category category, std::int64_t bytes) {
  return part_for_role(name_of(category), bytes);
}

std::vector<Part> role_parts(RoleBytes roles, const Memory& m) {
  if (m.trainable_weights_bytes) {
    const std::int64_t weights = std::exchange(roles["weights"], 0);
    roles["trainable_weights"] = std::min(weights, *m.trainable_weights_bytes);
    // Shards that were gathered are neither.
    std::int64_t& gathered = roles["gathered_weights"];
    for (const TensorGroup& group : m.groups_at_peak)
      gathered += group.module == gathered_module ? group.bytes : 0;
    gathered = std::min(gathered, weights - roles["trainable_weights"]);
    roles["frozen_weights"] = weights - roles["trainable_weights"] - gathered;
  }
  std::vector<Part> parts;
  for (const auto& [role, bytes] : roles) {
    if (bytes > 0) parts.push_back(part_for_role(role, bytes));
  }
  return largest_first(std::move(parts));
}

std::vector<Part> tensor_parts(const Run& run) {
  const Memory& m = run.memory;
  if (!m.at_peak) return {};
  const Split& split = *m.at_peak;
  std::vector<Part> parts;
  if (trains(run)) {
    parts = role_parts(m.roles_at_peak, m);
    std::erase_if(parts, [&](const Part& part) {
      return part.hue == Hue::workspace || part.name == "other" ||
             part.bytes < split.total() / 1000;
    });
  } else {
    for (const Category category : {Category::weights, Category::kv_cache, Category::activations})
      parts.push_back(part_of(category, split[category]));
    if (m.recurrent_state_bytes) {
      parts.push_back({.name = "recurrent state", .bytes = state_at_peak(m), .hue = Hue::kv_cache});
      parts[1].bytes -= parts.back().bytes;
    }
  }
  std::int64_t rest = split.total();
  for (const Part& part : parts) rest -= part.bytes;
  parts.push_back({.name = "workspace, other", .bytes = rest, .hue = Hue::workspace});
  return largest_first(std::move(parts));
}

std::vector<Part> outside_parts(const Run& run) {
  std::vector<Part> parts;
  const auto add = [&](std::string name, std::int64_t bytes) {
    parts.push_back({.name = std::move(name), .bytes = bytes, .hue = Hue::overhead});
  };
  auto rest = run.memory.outside_parts;
  if (const auto all = run.memory.outside_allocator_bytes; all && rest.empty())
    add(run.device.kind == DeviceKind::virtual_gpu ? "CUDA context (listed)" : "CUDA context",
        *all);
  for (const auto& [key, name] : {std::pair("direct", "outside the allocator"),
                                  {"context", "CUDA context (listed)"},
                                  {"kernels", "loaded kernels (listed)"},
                                  {"cublas", "cuBLAS handles (listed)"},
                                  {"graphs", "CUDA graphs (listed)"},
                                  {"communication", "NCCL buffers (listed)"}}) {
    if (const auto part = rest.extract(key)) add(name, part.mapped());
  }
  for (const auto& [name, bytes] : rest) add(name, bytes);
  return parts;
}

Part part_of(const TensorGroup& group) {
  return part_for_role(group.role.value_or(name_of(group.category)), group.bytes);
}

std::optional<std::int64_t> needed_bytes(const Memory& m) {
  if (!m.peak_allocated_bytes) return std::nullopt;
  return *m.peak_allocated_bytes + m.outside_allocator_bytes.value_or(0);
}

std::optional<std::int64_t> need_of(const Run& run) {
  const Memory& m = run.memory;
  for (const auto& bytes : {needed_bytes(m), m.footprint_bytes, m.peak_bytes}) {
    if (bytes) return bytes;
  }
  return m.peak_reserved_bytes;
}

std::vector<Part> all_parts(const Run& run) {
  std::vector<Part> parts = tensor_parts(run);
  if (!parts.empty()) std::ranges::copy(outside_parts(run), std::back_inserter(parts));
  return largest_first(std::move(parts));
}

std::string shares_text(const Run& run, std::size_t from) {
  constexpr std::size_t most_parts = 3;
  constexpr double least_share = 0.02;
  const std::vector<Part> parts = all_parts(run);
  std::vector<std::string> shares;
  for (std::size_t i = from; i < std::min(most_parts, parts.size()); ++i) {
    if (const double share = share_of(parts[i].bytes, need_of(run).value_or(0));
        share >= least_share)
      shares.push_back(parts[i].name + " " + percent(share));
  }
  return joined(shares);
}

StackedBar bar_of(std::string name, const Run& run, Units units) {
  StackedBar stack{.name = std::move(name),
                   .parts = all_parts(run),
                   .capacity_bytes = run.device.capacity_bytes,
                   .total = format_size(need_of(run).value_or(0), units),
                   .tone = run.status == Status::ok ? Tone::plain : Tone::bad};
  std::ranges::stable_sort(stack.parts, {}, &Part::hue);
  if (stack.capacity_bytes) stack.total += " of " + format_size(*stack.capacity_bytes, units);
  if (is_cut_short(run)) stack.total += ", when it ran out";
  return stack;
}

}  // namespace memprof::render

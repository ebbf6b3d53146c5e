// A run of llama.cpp: its buffers on each card and on the host, and its rates.
#include <fmt/format.h>

#include "cli/render/parts.hpp"
#include "cli/render/sections/sections.hpp"
#include "profile/runs.hpp"

namespace memprof::render {
namespace {

constexpr auto buffer_titles = std::to_array<std::pair<const char*, const char*>>({
    {"model", "model"},
    {"adapters", "adapters"},
    {"projector", "projector, with its compute"},
    {"draft", "draft, with its buffers"},
    {"kv_cache", "KV cache"},
    {"recurrent_state", "recurrent state"},
    {"rotation", "rotation matrices"},
    {"compute", "compute"},
    {"output", "output"},
    {"scratch", "kernels' scratch"},
    {"context", "CUDA context"},
    {"checkpoints", "checkpoints, when full"},
    {"prompt_cache", "prompt cache, when full"},
});

std::int64_t buffer_bytes(const std::map<std::string, std::int64_t>& buffers, const char* name) {
  return buffers.contains(name) ? buffers.at(name) : 0;
}

}  // namespace

Section buffers_section(const View& view) {
  const std::vector<const Series*> shown = view.focused();
  if (shown.empty()) return {};
  const Run& run = *shown[0]->focus;
  const std::vector<CardBuffers> cards = run.placement.value_or(Placement{}).cards;
  const Scale scale(needed_bytes(run.memory).value_or(0), view.units);
  Table table{.columns = {{.title = "Buffers, " + scale.unit, .align = Align::left}}};
  for (std::size_t i = 0; i < cards.size(); ++i)
    table.columns.push_back({.title = fmt::format("CUDA{}", i)});
  table.columns.push_back({.title = "host"});
  const auto add = [&](const std::string& title, const auto& bytes_in) {
    std::vector<Cell> row = {{.text = "  " + title}};
    for (std::size_t i = 0; i <= cards.size(); ++i) {
      const std::int64_t bytes =
          bytes_in(i < cards.size() ? cards[i].buffers : run.memory.host_buffers);
      row.push_back({.text = bytes > 0 ? scale(bytes) : "-"});
    }
    if (std::ranges::count(row, "-", &Cell::text) <= std::ssize(cards)) table.rows.push_back(row);
  };
  for (const auto& title : buffer_titles)
    add(title.second, [&](const auto& buffers) { return buffer_bytes(buffers, title.first); });
  add("= needed", sum_of);
  auto& limits = table.rows.emplace_back(std::vector<Cell>{{.text = "  of"}});
  for (const CardBuffers& card : cards) limits.push_back({.text = scale(card.capacity_bytes)});
  limits.push_back({.text = run.device.ram_bytes ? scale(*run.device.ram_bytes) : "-"});
  return {table};
}

std::string host_share(const Run& run, Units units) {
  const Placement placement = run.placement.value_or(Placement{});
  std::vector<std::string> parts;
  if (const std::int64_t all = placement.layers.value_or(0);
      placement.gpu_layers.value_or(all) < all)
    parts.push_back(fmt::format("{} of {} layers", all - placement.gpu_layers.value_or(0), all));
  if (const std::int64_t bytes = placement.host_expert_bytes.value_or(0); bytes > 0)
    parts.push_back(format_size(bytes, units) + " of experts");
  return joined(parts, "; ");
}

Figure host_figure(const Run& run, Units units) {
  const auto& buffers = run.memory.host_buffers;
  const std::string share = host_share(run, units);
  const std::int64_t caches =
      buffer_bytes(buffers, "prompt_cache") + buffer_bytes(buffers, "checkpoints");
  return {
      "On the host", format_size(sum_of(buffers), units) + " of RAM",
      fmt::format(
          "{}{}{}", share.empty() ? "" : ", with " + share,
          caches > 0 ? fmt::format("; {} of it fills only as prompts are cached",
                                   format_size(caches, units))
                     : "",
          run.device.ram_bytes || share.empty() ? "" : ". --ram checks that against your machine")};
}

double tokens_per_s(const Run& run, const char* phase_name) {
  const PhaseResult* phase = find_phase(run, phase_name);
  const double ms = phase != nullptr ? phase->time.value_or(Timing{}).median_ms : 0;
  return ms > 0 ? 1e3 * real(phase->tokens) / ms : 0;
}

std::string rate_text(const Run& run, const char* phase_name) {
  const double rate = tokens_per_s(run, phase_name);
  return rate > 0 ? format_figure(rate) : "-";
}

std::optional<Figure> rates_figure(const Run& run) {
  const PhaseResult* early = find_phase(run, early_decode_phase);
  if (early == nullptr) return std::nullopt;
  std::map<std::string, std::string> basis = run.time_basis;
  return Figure{
      "Speed", rate_text(run, early_decode_phase) + " tokens a second",
      fmt::format(
          "{}, and prompts at {}; at context {}, {}, and {} over a prompt that long (estimated{})",
          early->tokens > 1 ? fmt::format(" over {} slots", early->tokens) : "",
          rate_text(run, early_prefill_phase),
          format_count(run.workload.value_or(Workload{}).context), rate_text(run, decode_phase),
          rate_text(run, prefill_phase),
          uses_host(run.placement.value_or(Placement{}))
              ? " for " + basis["host"] + "; --ram-bandwidth takes yours"
              : "")};
}

}  // namespace memprof::render

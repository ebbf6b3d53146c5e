// llama.cpp's buffers, under the names that its log gives them.
#include "cli/render/parts.hpp"
#include "cli/render/sections/sections.hpp"
#include "profile/runs.hpp"

namespace memprof::render {

Section buffers_section(const View& view) {
  const std::vector<const Series*> shown = view.focused();
  if (shown.empty()) return {};
  const Memory& m = shown[0]->focus->memory;
  if (!m.at_peak) return {};
  const Split& split = *m.at_peak;
  const std::int64_t state = m.recurrent_state_bytes.value_or(0);
  const std::int64_t host_total = sum_of(m.host_buffers);
  const std::int64_t gpu_total = needed_bytes(m).value_or(0);
  const Scale scale(std::max(gpu_total, host_total), view.units);

  Table table{.columns = {{.title = "Buffers by rule, " + scale.unit, .align = Align::left},
                          {.title = "host"},
                          {.title = "GPU"}}};
  const auto cell = [&](std::int64_t bytes) {
    return Cell{.text = bytes > 0 ? scale(bytes) : "-"};
  };
  const auto add = [&](const std::string& name, std::int64_t gpu, const char* host_key, Hue hue) {
    const auto found = m.host_buffers.find(host_key);
    const std::int64_t host = found != m.host_buffers.end() ? found->second : 0;
    if (gpu == 0 && host == 0) return;
    table.rows.push_back({{.text = "  " + name}, cell(host), cell(gpu)});
    table.rows.back().back().bar = {.share = share_of(gpu, gpu_total), .hue = hue};
  };
  add("model", split[Category::weights], "model", Hue::weights);
  add("KV cache", split[Category::kv_cache] - state, "kv_cache", Hue::kv_cache);
  add("recurrent state", state, "recurrent_state", Hue::kv_cache);
  add("compute", split[Category::activations], "compute", Hue::activations);
  add("output", 0, "output", Hue::activations);
  add("a layer's cache in F16", split[Category::workspace], "", Hue::workspace);
  add("CUDA context (listed)", m.outside_allocator_bytes.value_or(0), "", Hue::overhead);
  table.rows.push_back({{.text = "  = needed at the least"}, cell(host_total), cell(gpu_total)});
  return {table, remark("Kernels take scratch memory besides, so leave the card some room.")};
}

}  // namespace memprof::render

// memprof list
#include <fmt/format.h>

#include <algorithm>

#include <nlohmann/json.hpp>

#include "base/json.hpp"
#include "base/regex.hpp"
#include "base/text.hpp"
#include "cli/commands/commands.hpp"
#include "hardware/catalogue.hpp"
#include "memprof/error.hpp"
#include "models/formats/config.hpp"
#include "models/formats/source.hpp"
#include "profile/finding_codes.hpp"

namespace memprof::cli {
namespace {

using render::Align;

struct Listing {
  render::Table table;
  std::string remark;
  OrderedJson rows = OrderedJson::array();
};

Listing list_models() {
  Listing listing{.table = {.columns = {{.title = "--model", .align = Align::left},
                                        {.title = "family", .align = Align::left},
                                        {.title = "size"},
                                        {.title = "context"},
                                        {.title = "shapes of", .align = Align::left}}},
                  .remark = "--model also takes a config.json, a folder, or a hub id as ORG/REPO."};
  for (const Preset& preset : presets()) {
    const ModelSpec spec = parse_config(preset.config);
    const std::int64_t parameters = count_parameters(spec);
    listing.table.rows.push_back(
        {{.text = preset.key},
         {.text = spec.architecture},
         {.text = fmt::format("{:.2f}B", static_cast<double>(parameters) / 1e9)},
         {.text = format_count(spec.max_context)},
         {.text = preset.hub_id}});
    listing.rows.push_back({{"key", preset.key},
                            {"name", preset.name},
                            {"architecture", spec.architecture},
                            {"parameters", parameters},
                            {"max_context", spec.max_context},
                            {"hub_id", preset.hub_id}});
  }
  return listing;
}

Listing list_gpus(Units units) {
  Listing listing{.table = {.columns = {{.title = "--gpu", .align = Align::left},
                                        {.title = "name", .align = Align::left},
                                        {.title = "usable"},
                                        {.title = "context"},
                                        {.title = "GB/s"},
                                        {.title = "TFLOP/s"}}},
                  .remark =
                      "~ marks a CUDA context that is derived, not measured. TFLOP/s are FP16's. "
                      "--json gives each "
                      "figure's source."};
  const std::regex maker("^NVIDIA (GeForce )?| Blackwell");
  for (const Gpu& gpu : gpu_catalogue()) {
    listing.table.rows.push_back({{.text = gpu.key},
                                  {.text = std::regex_replace(gpu.name, maker, "")},
                                  {.text = format_size(gpu.capacity_bytes, units)},
                                  {.text = (gpu.context_is_derived() ? "~" : "") +
                                           format_size(gpu.outside_allocator_bytes, units)},
                                  {.text = format_figure(gpu.bandwidth_gb_per_s)},
                                  {.text = format_figure(gpu.fp16_tflops)}});
    listing.rows.push_back(catalogue_entry(gpu));
  }
  return listing;
}

Listing list_findings() {
  Listing listing{.table = {.columns = {{.title = "code", .align = Align::left},
                                        {.title = "what to do", .align = Align::left}}},
                  .remark = "Each warning has one of these codes in a run's findings."};
  for (const auto& [code, remedy] : finding_kinds) {
    listing.table.rows.push_back({{.text = std::string(code)}, {.text = std::string(remedy)}});
    listing.rows.push_back({{"code", code}, {"remedy", remedy}});
  }
  return listing;
}

}  // namespace

int list_command(const ListFlags& flags) {
  const std::vector<std::string> kinds = {"models", "gpus", "findings"};
  if (std::ranges::count(kinds, flags.what) == 0) {
    throw InputError(unknown_name("list", flags.what, kinds));
  }
  const Format format =
      flags.output.format({Format::text, Format::markdown, Format::html, Format::json});
  const Listing listing = flags.what == "models" ? list_models()
                          : flags.what == "gpus" ? list_gpus(flags.output.units())
                                                 : list_findings();
  if (format == Format::json) {
    print(readable_json({{flags.what, listing.rows}}));
  } else {
    print(render::Document{{listing.table}, {render::Paragraph{.text = listing.remark}}}, format);
  }
  return 0;
}

}  // namespace memprof::cli

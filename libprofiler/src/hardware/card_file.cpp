#include "hardware/card_file.hpp"

#include "base/files.hpp"
#include "base/json_fields.hpp"
#include "base/units.hpp"
#include "virtual_gpu/control.hpp"

namespace memprof {
namespace {

/// As gpus.json derives a context.
constexpr double context_bytes_a_multiprocessor = 3.8 * mib;

Gpu card_from(const Json& json) {
  if (!json.is_object()) throw InputError("it must be a JSON object");
  const FieldReader read{.object = json, .path = ""};
  const auto figure = [&](const char* key, double least, double most) {
    double value = 0;
    read.required(key, value);
    if (value >= least && value <= most) return value;
    throw InputError(fmt::format("{} is {}, and must be from {} to {}", key, value, least, most));
  };
  // 8.6 or 86
  const double capability = figure("compute_capability", 6, 129);
  Gpu gpu{
      .compute_capability = std::llround(capability < 13 ? 10 * capability : capability),
      .multiprocessors = std::llround(figure("multiprocessors", 1, 1000)),
      .capacity_bytes = std::llround(figure("capacity_bytes", gib, virtual_gpu::uncapped_bytes)),
      .bandwidth_gb_per_s = figure("bandwidth_gb_per_s", 20, 100000),
      .fp16_tflops = figure("fp16_tflops", 1, 100000),
      .fp32_tflops = figure("fp32_tflops", 0.5, 10000)};
  check_range("compute_capability", gpu.compute_capability, 60, 129);
  read.required("name", gpu.name);
  if (gpu.name.empty() || gpu.name.size() > 100 || gpu.name != printable(gpu.name) ||
      gpu.name.find(';') != std::string::npos)
    throw InputError("name must be one line of up to 100 bytes, with no semicolon");
  constexpr const char* context = "outside_allocator_bytes";
  const bool given = json.contains(context);
  gpu.sources[context] = given ? "the card's file" : "derived: from its multiprocessors";
  gpu.outside_allocator_bytes = std::llround(
      given ? figure(context, mib, static_cast<double>(gpu.capacity_bytes) / 2)
            : context_bytes_a_multiprocessor * static_cast<double>(gpu.multiprocessors));
  return gpu;
}

}  // namespace

bool names_card_file(std::string_view text) { return lower_case(trimmed(text)).ends_with(".json"); }

Gpu read_card_file(const std::string& path) {
  const std::string text = read_text(path, mib);
  try {
    Gpu gpu = card_from(parse_json(text));
    gpu.key = path;
    return gpu;
  } catch (const InputError& error) {
    throw InputError(fmt::format("{} does not describe a card: {}", in_quotes(path), error.what()));
  }
}

}  // namespace memprof

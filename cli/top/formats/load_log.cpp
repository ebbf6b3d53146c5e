#include "cli/top/formats/load_log.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/cells.hpp"
#include "base/text.hpp"
#include "cli/top/formats/load_lines.hpp"
#include "cli/top/formats/scan.hpp"

namespace memprof::top {
namespace {

constexpr std::size_t most_loads = 8;
constexpr std::size_t most_buffers = 1024;

/// From "12.50 MiB ..." or "1.5GB". These engines all write MB and GB for the binary units.
std::optional<double> read_mebibytes(std::string_view text) {
  constexpr auto units = std::to_array<std::pair<std::string_view, std::int64_t>>(
      {{"KiB", kib}, {"MiB", mib}, {"MB", mib}, {"GiB", gib}, {"GB", gib}});
  text = trimmed(text);
  const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789."));
  const std::optional<double> size = number(digits);
  if (!size || *size > 1e7) return {};
  for (const auto& [unit, bytes] : units) {
    if (trimmed(text.substr(digits.size())).starts_with(unit))
      return *size * static_cast<double>(bytes) / mib;
  }
  return {};
}

/// Of all the sizes that follow `marker` in a line.
std::optional<double> sum_after(std::string_view line, std::string_view marker) {
  std::optional<double> sum;
  while (!(line = after(line, marker)).empty()) {
    if (const std::optional<double> size = read_mebibytes(line)) sum = sum.value_or(0) + *size;
  }
  return sum;
}

/// How the title of the process that printed a line ends: from vLLM's "(Worker_TP1 pid=7) ..." or
/// SGLang's "[2026-08-01 23:39:39 DP0 TP1] ...".
std::string rank_of(std::string_view line) {
  if (contains(line, " pid=")) {
    const std::string_view head = before(line, " pid=");
    return std::string(head.substr(head.rfind('(') + 1));
  }
  std::string rank;
  for (const std::string_view word : words_of(before(after(line, "[20"), "]"))) {
    if (word[0] >= 'A' && word[0] <= 'Z') (rank += '_') += word;
  }
  return rank;
}

Location location_of(std::string_view device) {
  if (device.empty() || device.starts_with("RPC")) return Location::any;
  const bool host =
      device.starts_with("CPU") || device.ends_with("_Host") || device == "BLAS" || device == "AMX";
  return host ? Location::host : Location::gpu;
}

}  // namespace

bool LoadLog::Load::rehearsal() const {
  bool has_weights = false;
  for (const auto& [key, buffer] : buffers) {
    if (buffer.bucket != Bucket::weights) continue;
    if (buffer.mebibytes > 0) return false;
    has_weights = true;
  }
  return has_weights;
}

LoadLog::Load& LoadLog::current() { return loads_.empty() ? loads_.emplace_back() : loads_.back(); }

void LoadLog::start_server(const StartLine& start, std::string_view line) {
  std::string name(before(after(line, start.before_name), start.after_name));
  // A line that names no model follows the one that did, unless a whole load lies between them.
  if (start.before_name.empty()) name = sizes_.empty() ? hub_model() : "";
  *this = LoadLog(title_);
  in_server_ = start.gguf;
  served_name_ = std::move(name);
}

void LoadLog::start_load(std::string_view path) {
  std::erase_if(loads_, [&](const Load& load) {
    return !in_server_ || load.rehearsal() || load.path.empty();
  });
  if (loads_.size() >= most_loads) loads_.erase(loads_.begin());
  loads_.push_back({.path = std::string(path)});
}

void LoadLog::start_context(std::int64_t tokens) {
  Load& load = current();
  if (!in_server_) {
    std::erase_if(load.buffers, [](const auto& at) { return at.second.bucket != Bucket::weights; });
  }
  if (!in_server_ || !load.context_tokens) load.context_tokens = tokens;
  ++load.contexts;
}

void LoadLog::add_buffer(std::string_view line) {
  const auto* kind = std::ranges::find_if(
      buffer_lines, [&](const BufferLine& row) { return contains(line, row.marker); });
  const std::optional<double> size = read_mebibytes(after(after(line, " size"), "="));
  const std::string_view head = before(line, " size");
  const std::vector<std::string_view> words = words_of(head.substr(head.rfind(": ") + 1));
  if (kind == buffer_lines.end() || !size || words.size() < 2) return;
  // The oldest builds name no device.
  if (contains(kind->marker, words[0])) return;
  Load& load = current();
  if (load.buffers.size() >= most_buffers) return;
  const std::string key = kind->repeat == Repeat::adds
                              ? std::to_string(load.buffers.size())
                              : fmt::format("{} {}", load.contexts, fmt::join(words, " "));
  load.buffers[key] = {kind->bucket, std::string(words[0]), *size};
}

void LoadLog::add_sizes(std::string_view line) {
  if (contains(line, ollama_last_line)) sizes_are_whole_ = true;
  for (const SizeLine& row : size_lines) {
    if (!contains(line, row.marker)) continue;
    const std::optional<double> size = sum_after(line, row.before_size);
    if (!size) continue;
    if (std::exchange(sizes_are_whole_, false)) sizes_.clear();
    if (sizes_.size() >= most_buffers) return;
    const std::string_view device = before(after(line, "\" device="), " ");
    auto& ranks = sizes_[{row.bucket, device.empty() ? "GPU" : std::string(device)}];
    if (ranks.size() >= most_buffers) return;
    double& mebibytes = ranks[rank_of(line)];
    mebibytes = std::min(*size + (row.repeat == Repeat::adds ? mebibytes : 0), 1e9);
  }
}

void LoadLog::add(std::string_view as_saved) {
  const std::string line = with_plain_spaces(as_saved);
  const auto* start = std::ranges::find_if(start_lines, [&](const StartLine& row) {
    return contains(line, row.marker) && contains(line, row.before_name);
  });
  // A server that starts again may append to the log, and print no sizes this time.
  if (start != start_lines.end()) {
    start_server(*start, line);
  } else if (contains(line, "llama_model_loader: loaded meta data")) {
    start_load(trimmed(before(after(line, " tensors from "), " (version ")));
  } else if (contains(line, " MoE cache size") ||
             (contains(line, " buffer size") && !contains(line, "~llama_context"))) {
    add_buffer(line);
  } else if (contains(line, "CLIP using ") || contains(line, "mtmd_backends: using ")) {
    projector_device_ = before(after(line, " using "), " ");
  } else if (const auto size = read_mebibytes(after(line, "load_hparams: model size:"))) {
    current().buffers["projector"] = {Bucket::projector, projector_device_, *size};
  } else if (const auto rest = trimmed(after(line, ": n_ctx ")); rest.starts_with('=')) {
    if (const Count tokens = whole_number(rest.substr(1))) start_context(*tokens);
  } else {
    add_sizes(line);
  }
}

std::vector<LoadLog::Buffer> LoadLog::buffers() const {
  std::vector<Buffer> all;
  for (const Load& load : loads_) {
    if (load.rehearsal()) continue;
    for (const auto& [key, buffer] : load.buffers) all.push_back(buffer);
  }
  // Where Ollama runs llama.cpp, its own sizes are a forecast of these.
  if (!all.empty()) return all;
  for (const auto& [place, ranks] : sizes_) {
    auto rank = std::ranges::find_if(
        ranks, [&](const auto& at) { return !at.first.empty() && title_.ends_with(at.first); });
    if (rank == ranks.end()) rank = ranks.begin();
    all.push_back({place.first, place.second, rank->second});
  }
  return all;
}

std::vector<Figure> LoadLog::figures(std::string_view device) const {
  struct Sum {
    double mebibytes = 0;
    std::vector<std::string> devices;
  };
  std::map<std::pair<Bucket, Location>, Sum> sums;
  for (const Buffer& buffer : buffers()) {
    if (!device.empty() && buffer.device != device) continue;
    Sum& sum = sums[{buffer.bucket, location_of(buffer.device)}];
    sum.mebibytes = std::min(sum.mebibytes + buffer.mebibytes, 1e9);
    if (std::ranges::count(sum.devices, buffer.device) == 0) sum.devices.push_back(buffer.device);
  }
  std::vector<Figure> result;
  result.reserve(sums.size());
  for (const auto& [place, sum] : sums) {
    result.push_back({.bucket = place.first,
                      .evidence = Evidence::load_log,
                      .location = place.second,
                      .bytes = std::llround(sum.mebibytes * mib),
                      .basis = joined(sum.devices)});
  }
  return result;
}

Text LoadLog::model() const {
  if (!loads_.empty() && !loads_[0].path.empty()) return loads_[0].path;
  return in_server_ ? Text(served_name_) : Text();
}

Count LoadLog::context_tokens() const {
  const auto first = std::ranges::find_if_not(loads_, &Load::rehearsal);
  return first == loads_.end() ? Count() : first->context_tokens;
}

}  // namespace memprof::top

#include "models/formats/checkpoint.hpp"

#include <set>

#include "base/files.hpp"
#include "base/json_fields.hpp"

namespace memprof {
namespace {

namespace fs = std::filesystem;

constexpr const char* head_tensor = "lm_head.weight";

std::vector<std::string> files_ending(const fs::path& folder, std::string_view extension) {
  std::vector<std::string> names;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    std::string name = entry.path().filename();
    if (name.ends_with(extension) && !name.starts_with('.')) names.push_back(std::move(name));
  }
  std::ranges::sort(names);
  return names;
}

std::vector<std::string> shard_names(const fs::path& folder) {
  std::error_code error;
  if (fs::exists(folder / weights_file, error)) return {weights_file};
  if (fs::exists(folder / index_file, error)) return read_shard_names(folder / index_file);
  std::vector<std::string> names = files_ending(folder, ".safetensors");
  if (!names.empty()) return names;
  for (const char* extension : {".bin", ".pth", ".pt"}) {
    names = files_ending(folder, extension);
    if (names.empty()) continue;
    throw InputError(fmt::format("{} has {} and no safetensors; {}", in_quotes(folder.string()),
                                 in_quotes(names[0]), pickle_advice));
  }
  throw InputError(
      fmt::format("{} has no safetensors files; leave out --weights real to profile "
                  "with synthetic weights",
                  in_quotes(folder.string())));
}

/// Transformers nests the same modules under different wrappers from one class to the next.
std::string without_wrappers(std::string_view name) {
  for (const std::string_view wrapper : {"model.", "transformer.", "language_model."}) {
    if (name.starts_with(wrapper)) return without_wrappers(name.substr(wrapper.size()));
  }
  return std::string(name);
}

/// Some checkpoints hold all of a layer's experts in one tensor. This gives each expert's slice the
/// name that it has in the others.
void unstack_experts(std::map<std::string, Checkpoint::Entry>& entries) {
  constexpr std::int64_t most_slices = 1 << 20;
  std::map<std::string, Checkpoint::Entry> slices;
  const auto unstack = [&](const std::string& name, const Checkpoint::Entry& entry) {
    const std::size_t dot = name.rfind('.');
    const std::string prefix = name.substr(0, dot + 1);
    const std::string last = name.substr(dot + 1);
    const std::vector<std::int64_t>& shape = entry.tensor.shape;
    const bool bias = last.ends_with("_proj_bias");
    if (!prefix.ends_with(".experts.") || (!bias && !last.ends_with("_proj")) ||
        shape.size() != (bias ? 2 : 3) || shape[0] == 0 ||
        shape[0] > most_slices - std::ssize(slices)) {
      return false;
    }
    std::vector<std::string> parts = {bias ? last.substr(0, last.size() - 5) + ".bias"
                                           : last + ".weight"};
    // gpt-oss, the one with biases, interleaves its gates. The others put them first.
    if (last == "gate_up_proj" && !entries.contains(name + "_bias"))
      parts = {"gate_proj.weight", "up_proj.weight"};
    if (shape[1] % std::ssize(parts) != 0) return false;
    Checkpoint::Entry slice = entry;
    slice.tensor.shape.erase(slice.tensor.shape.begin());
    slice.tensor.shape[0] /= std::ssize(parts);
    slice.tensor.bytes /= shape[0] * std::ssize(parts);
    for (std::int64_t expert = 0; expert < shape[0]; ++expert) {
      for (const std::string& part : parts) {
        slices.emplace(fmt::format("{}{}.{}", prefix, expert, part), slice);
        slice.tensor.offset += slice.tensor.bytes;
      }
    }
    return true;
  };
  std::vector<std::string> unstacked;
  for (const auto& [name, entry] : entries) {
    if (unstack(name, entry)) unstacked.push_back(name);
  }
  for (const std::string& name : unstacked) entries.erase(name);
  entries.merge(slices);
}

}  // namespace

std::vector<std::string> read_shard_names(const fs::path& index) {
  const std::string text = read_text(index, largest_header_bytes);
  try {
    const Json json = parse_json(text);
    std::map<std::string, std::string> weight_map;
    if (!json.is_object()) throw InputError("it must be a JSON object");
    FieldReader{.object = json, .path = ""}.required("weight_map", weight_map);
    std::set<std::string> names;
    for (const auto& [tensor, name] : weight_map) {
      if (name.empty() || name.starts_with('.') || name.find_first_of("/\\") != std::string::npos ||
          name != printable(name)) {
        throw InputError(
            fmt::format("the shard {} is not a file in the model's own folder", in_quotes(name)));
      }
      names.insert(name);
    }
    if (names.empty()) throw InputError("its weight_map is empty");
    return {names.begin(), names.end()};
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: {}", in_quotes(index.string()), error.what()));
  }
}

bool has_safetensors(const fs::path& folder) {
  return !files_ending(folder, ".safetensors").empty();
}

Checkpoint::Checkpoint(const fs::path& folder) : folder_(folder) {
  for (const std::string& shard : shard_names(folder)) {
    const fs::path file = folder / shard;
    if (std::error_code error; !fs::exists(file, error)) {
      throw InputError(fmt::format("the shard {} is missing", in_quotes(file.string())));
    }
    for (auto& [name, tensor] : read_safetensors(file)) {
      const auto [place, is_new] = entries_.try_emplace(
          without_wrappers(name), Entry{.file = file, .tensor = std::move(tensor)});
      if (is_new) continue;
      throw InputError(fmt::format("tensor {} is in both {} and {}", in_quotes(name),
                                   in_quotes(place->second.file.string()), in_quotes(shard)));
    }
  }
  unstack_experts(entries_);
}

const Checkpoint::Entry& Checkpoint::find(const std::string& name) const {
  const auto found = entries_.find(name);
  if (found != entries_.end()) return found->second;
  throw InputError(
      fmt::format("the safetensors in {} lack the tensor {}, which the config calls for",
                  in_quotes(folder_.string()), in_quotes(name)));
}

std::optional<Dtype> Checkpoint::dtype_of(const std::string& name) const {
  const std::string& dtype = find(name).tensor.dtype;
  if (dtype == "F32") return Dtype::fp32;
  if (dtype == "F16") return Dtype::fp16;
  if (dtype == "BF16") return Dtype::bf16;
  return std::nullopt;
}

void Checkpoint::check(const ModelSpec& model) const {
  for (const TensorSpec& wanted : tensors_of(model)) {
    const Entry& entry = find(wanted.name);
    const auto label = [&] {
      return fmt::format("{}: tensor {}", in_quotes(entry.file.string()), in_quotes(wanted.name));
    };
    if (entry.tensor.shape != wanted.shape) {
      throw InputError(fmt::format("{} has the shape {}, and the config calls for {}", label(),
                                   format_shape(entry.tensor.shape), format_shape(wanted.shape)));
    }
    if (!dtype_of(wanted.name)) {
      throw InputError(fmt::format("{} is {}; memprof loads F32, F16 and BF16", label(),
                                   printable(entry.tensor.dtype)));
    }
  }
}

std::vector<std::string> Checkpoint::unused(const ModelSpec& model) const {
  std::set<std::string> used = {head_tensor};
  for (TensorSpec& tensor : tensors_of(model)) used.insert(std::move(tensor.name));
  std::vector<std::string> names;
  for (const auto& [name, entry] : entries_) {
    // Older checkpoints hold buffers that Transformers now computes.
    const bool buffer = name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias") ||
                        name.ends_with(".inv_freq");
    if (!buffer && !used.contains(name)) names.push_back(name);
  }
  return names;
}

bool Checkpoint::has_own_head(const std::string& embedding) const {
  if (!entries_.contains(head_tensor)) return false;
  const auto start_of = [this](const std::string& name) {
    const auto& [file, tensor] = find(name);
    std::string bytes(std::min<std::int64_t>(tensor.bytes, 1 << 20), '\0');
    read_bytes(file, tensor.offset, std::ssize(bytes), bytes.data());
    return bytes;
  };
  return start_of(head_tensor) != start_of(embedding);
}

std::int64_t Checkpoint::total_bytes() const {
  std::int64_t total = 0;
  for (const auto& [name, entry] : entries_) total += entry.tensor.bytes;
  return total;
}

}  // namespace memprof

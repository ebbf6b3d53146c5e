// The safetensors files of a model's folder, sharded or not.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "models/architecture/model_spec.hpp"
#include "models/formats/safetensors.hpp"

namespace memprof {

inline constexpr const char* weights_file = "model.safetensors";
inline constexpr const char* index_file = "model.safetensors.index.json";

/// What to do about weights that exist only as pickles.
inline constexpr const char* pickle_advice =
    "memprof never opens pickled weights, since they can run code. Convert weights that you trust "
    "in Python: AutoModelForCausalLM.from_pretrained(SOURCE).save_pretrained(FOLDER)";

/// The files that an index names, each a plain name in the index's folder. Throws InputError.
std::vector<std::string> read_shard_names(const std::filesystem::path& index);

bool has_safetensors(const std::filesystem::path& folder);

class Checkpoint {
 public:
  struct Entry {
    std::filesystem::path file;
    StoredTensor tensor;
  };

  /// Reads every header. Throws InputError.
  explicit Checkpoint(const std::filesystem::path& folder);

  /// Throws InputError unless each of the model's tensors is here, with its shape and a float
  /// dtype.
  void check(const ModelSpec& model) const;
  /// Stored weights that the model has no place for.
  std::vector<std::string> unused(const ModelSpec& model) const;

  /// By the name in a ModelSpec, which lacks prefixes such as "model.". Throws InputError.
  const Entry& find(const std::string& name) const;
  /// Unset for a dtype that the decoder cannot load.
  std::optional<Dtype> dtype_of(const std::string& name) const;
  std::int64_t total_bytes() const;
  /// Whether a head is stored that is not a copy of the tensor `embedding`, going by its first MiB.
  bool has_own_head(const std::string& embedding) const;

 private:
  std::filesystem::path folder_;
  std::map<std::string, Entry> entries_;
};

}  // namespace memprof

// What each quant_method's settings say: how matrices are stored, and which.
#pragma once

#include <map>

#include "base/json.hpp"
#include "models/architecture/model_spec.hpp"
#include "models/formats/quantization/module_pattern.hpp"

namespace memprof {

struct Scheme {
  struct Group {
    std::vector<ModulePattern> targets;
    Storage storage;
  };

  StoredFormat format;
  /// A module goes by the first of these four that covers it. `listed` is by the name of a module
  /// or of one that holds it, with the first expert for all.
  std::map<std::string, Storage, std::less<>> listed;
  std::vector<ModulePattern> skipped;
  std::vector<Group> groups;
  std::optional<Storage> others;
  /// Whether they apply to an untied head too.
  bool reaches_head = false;
  bool experts_only = false;

  /// `names` are those under which a checkpoint may know one module.
  std::optional<Storage> storage_of(const std::vector<std::string>& names, bool is_linear) const;
  /// Whether one expert of a layer may be stored otherwise than another.
  bool picks_experts() const;
};

/// `dtype` is the config's. Throws InputError or UnsupportedModel, naming the key.
Scheme read_scheme(const Json& quantization, std::optional<Dtype> dtype);

}  // namespace memprof

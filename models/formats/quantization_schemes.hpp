// What each quant_method's settings say: how matrices are stored, and which.
#pragma once

#include "base/json.hpp"
#include "models/architecture/model_spec.hpp"
#include "models/formats/module_pattern.hpp"

namespace memprof {

struct Scheme {
  struct Group {
    std::vector<ModulePattern> targets;
    Storage storage;
  };

  StoredFormat format;
  /// A module goes by the first of these three that covers it.
  std::vector<ModulePattern> skipped;
  std::vector<Group> groups;
  std::optional<Storage> others;
  /// Whether they apply to an untied head too.
  bool reaches_head = false;
  bool experts_only = false;
};

/// `dtype` is the config's. Throws InputError or UnsupportedModel, naming the key.
Scheme read_scheme(const Json& quantization, std::optional<Dtype> dtype);

}  // namespace memprof

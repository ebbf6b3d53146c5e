// Small numbers for the names of regions and phases.
#pragma once

#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "recording/ledger.hpp"

namespace memprof {

/// Thread-safe. Holds a bounded number of names; the rest share one.
class NameTable {
 public:
  static constexpr std::size_t max_names = 4096;
  static constexpr const char* overflow_name = "(further names)";

  NameId phase(std::string_view name);
  /// `name` under `parent`, joined by a dot. A part that is a number becomes `*`, so that every
  /// layer's `layers.7.mlp` is one region.
  NameId region(NameId parent, std::string_view name);

  std::string name(NameId id) const;

  /// To be held across a fork.
  std::mutex& mutex() { return mutex_; }

 private:
  NameId intern_scratch();

  mutable std::mutex mutex_;
  std::vector<std::string> names_ = {"", overflow_name};
  std::unordered_map<std::string, NameId> ids_;
  std::string scratch_;
};

}  // namespace memprof

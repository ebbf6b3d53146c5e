// One AMD or Intel card's readings, from sysfs and hwmon.
#pragma once

#include <filesystem>
#include <set>

#include "cli/top/snapshot.hpp"

namespace memprof::top {

class DrmCard {
 public:
  /// Those in `folder`, which is /sys/class/drm, in order of PCI address.
  static std::vector<DrmCard> find_all(const std::filesystem::path& folder);

  const Gpu& identity() const { return identity_; }
  /// Whether "card0" or "renderD128" is one of its nodes in /dev/dri.
  bool has_node(const std::string& name) const { return nodes_.contains(name); }

  /// Stale if the card has gone.
  Gpu read() const;

 private:
  struct Sensor {
    Metric metric;
    std::string path;
    double scale;
  };

  DrmCard(const std::filesystem::path& card, std::string_view driver, Gpu identity);

  Gpu identity_;
  std::filesystem::path device_;
  std::set<std::string> nodes_;
  std::vector<Sensor> sensors_;
  /// Where amdgpu has the chip's hottest spot: the start of the names of that sensor's files.
  std::string hot_spot_;
};

}  // namespace memprof::top

#include "cli/top/sources/drm_card.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/files.hpp"
#include "base/text.hpp"
#include "cli/top/formats/scan.hpp"
#include "cli/top/host/kernel_files.hpp"

namespace memprof::top {
namespace {

namespace fs = std::filesystem;
using enum Metric;

struct DrmDriver {
  std::string_view name;
  const char* vendor;
  const char* maker;
};

constexpr auto drm_drivers = std::to_array<DrmDriver>(
    {{"amdgpu", "amd", "AMD"}, {"i915", "intel", "Intel"}, {"xe", "intel", "Intel"}});

struct SensorFile {
  std::string_view drivers;
  Metric metric;
  /// Under the card's folder, or under the device's one in hwmon/.
  std::string_view path;
  double scale = 1;
};

/// For each metric, the first that the card has counts. A temperature's limit is in its _crit file.
constexpr auto sensor_files = std::to_array<SensorFile>({
    {"amdgpu", memory_used, "device/mem_info_vram_used"},
    {"amdgpu", memory_total, "device/mem_info_vram_total"},
    {"amdgpu", shared_used, "device/mem_info_gtt_used"},
    {"amdgpu", shared_total, "device/mem_info_gtt_total"},
    {"amdgpu", gpu_util, "device/gpu_busy_percent"},
    {"amdgpu", memory_activity, "device/mem_busy_percent"},
    {"amdgpu", pcie_replays, "device/pcie_replay_count"},
    {"amdgpu", power, "hwmon/power1_average", 1e-6},
    {"amdgpu", power, "hwmon/power1_input", 1e-6},
    {"amdgpu", power_limit, "hwmon/power1_cap", 1e-6},
    {"amdgpu", fan, "hwmon/pwm1", 100.0 / 255},
    {"amdgpu", sm_clock, "hwmon/freq1_input", 1e-6},
    {"amdgpu", memory_clock, "hwmon/freq2_input", 1e-6},
    // The chip's edge; else its hottest spot, or xe's package.
    {"amdgpu i915", temperature, "hwmon/temp1_input", 1e-3},
    {"amdgpu xe", temperature, "hwmon/temp2_input", 1e-3},
    {"amdgpu xe", memory_temperature, "hwmon/temp3_input", 1e-3},
    // The board's; else the package's.
    {"i915 xe", energy, "hwmon/energy1_input", 1e-6},
    {"xe", energy, "hwmon/energy2_input", 1e-6},
    {"i915 xe", power_limit, "hwmon/power1_max", 1e-6},
    {"xe", power_limit, "hwmon/power2_max", 1e-6},
    // Where the sustained limit is off, as on Battlemage, the burst limit is the only one.
    {"xe", power_limit, "hwmon/power1_cap", 1e-6},
    {"xe", power_limit, "hwmon/power2_cap", 1e-6},
    {"i915", sm_clock, "gt_act_freq_mhz"},
    {"xe", sm_clock, "device/tile0/gt0/freq0/act_freq"},
    // Only some builds of Intel's drivers have these.
    {"i915", memory_total, "lmem_total_bytes"},
    {"xe", memory_total, "device/tile0/physical_vram_size_bytes"},
});

/// i915 has one for the card, and one for each tile.
fs::path find_hwmon(const fs::path& device) {
  std::vector<fs::path> folders = entries_of(device / "hwmon");
  std::ranges::sort(folders);
  std::erase_if(folders,
                [](const fs::path& at) { return contains(read_kernel_file(at / "name"), "_gt"); });
  return folders.empty() ? device / "hwmon" : folders[0];
}

std::string attribute(const fs::path& path) { return std::string(trimmed(read_kernel_file(path))); }

/// From libdrm's list, which tells the revisions of one chip apart, or else from pciutils'.
std::string listed_name(const std::string& vendor, const std::string& chip,
                        const std::string& revision) {
  if (vendor == "1002") {
    const std::string list = read_kernel_file("/usr/share/libdrm/amdgpu.ids");
    const std::string row = fmt::format("\n{},\t{},\t", chip, revision);
    const std::size_t place = lower_case(list).find(row);
    if (place != std::string::npos)
      return std::string(before(list.substr(place + row.size()), "\n"));
  }
  for (const char* path : {"/usr/share/hwdata/pci.ids", "/usr/share/misc/pci.ids"}) {
    const std::string list = read_kernel_file(path);
    std::string_view rest = after(after(list, '\n' + vendor + "  "), "\n");
    while (rest.starts_with('\t') || rest.starts_with('#')) {
      const std::string_view line = take_line(rest);
      if (line.starts_with('\t' + chip + "  ")) return std::string(after(line, "  "));
    }
  }
  return {};
}

std::string name_of_card(const fs::path& device, const DrmDriver& driver) {
  const auto id = [&](const char* file) {
    return std::string(after(lower_case(attribute(device / file)), "0x"));
  };
  std::string name = attribute(device / "product_name");
  if (name.empty()) name = listed_name(id("vendor"), id("device"), id("revision"));
  if (name.empty()) name = trimmed("GPU " + id("device"));
  return name.starts_with(driver.maker) ? name : driver.maker + (' ' + name);
}

/// The value of `key` in the device's uevent; else where `link` leads.
std::string property(const fs::path& device, const std::string& key, const fs::path& link) {
  const std::string text = '\n' + read_kernel_file(device / "uevent");
  const std::string_view value = trimmed(before(after(text, '\n' + key + '='), "\n"));
  return std::string(value.empty() ? base_name(link_of(link)) : value);
}

}  // namespace

DrmCard::DrmCard(const fs::path& card, std::string_view driver, Gpu identity)
    : identity_(std::move(identity)), device_(card / "device") {
  const fs::path hwmon = find_hwmon(device_);
  for (const SensorFile& file : sensor_files) {
    const std::string path =
        file.path.starts_with("hwmon/") ? hwmon / base_name(file.path) : card / file.path;
    // Of several limits on power, the first that is switched on counts.
    const bool is_taken = file.metric != power_limit &&
                          std::ranges::count(sensors_, file.metric, &Sensor::metric) > 0;
    if (!contains(file.drivers, driver) || !is_file(path) || is_taken) continue;
    sensors_.push_back({file.metric, path, file.scale});
    if (info_of(file.metric).unit != Unit::celsius) continue;
    sensors_.push_back({file.metric == temperature ? temperature_limit : memory_temperature_limit,
                        path.substr(0, path.rfind('_')) + "_crit", file.scale});
  }
  if (driver == "amdgpu" && is_file(hwmon / "temp2_crit")) hot_spot_ = hwmon / "temp2_";
}

std::vector<DrmCard> DrmCard::find_all(const fs::path& folder) {
  std::vector<DrmCard> cards;
  std::multimap<Text, std::string> nodes;
  for (const fs::path& node : entries_of(folder)) {
    const std::string name = node.filename();
    const fs::path device = node / "device";
    const auto* driver = std::ranges::find(
        drm_drivers, property(device, "DRIVER", device / "driver"), &DrmDriver::name);
    if (driver == drm_drivers.end()) continue;
    Gpu identity{.vendor = driver->vendor};
    if (const std::string address = property(device, "PCI_SLOT_NAME", device); !address.empty()) {
      identity.pci_address = address;
      nodes.emplace(address, name);
    }
    // The others are its render node and its connectors.
    if (!name.starts_with("card") || !whole_number(name.substr(4))) continue;
    identity.name = name_of_card(device, *driver);
    if (const std::string id = attribute(device / "unique_id"); !id.empty())
      identity.uuid = "GPU-" + id;
    cards.push_back(DrmCard(node, driver->name, std::move(identity)));
    cards.back().nodes_.insert(name);
  }
  std::ranges::sort(cards, {}, [](const DrmCard& card) {
    return std::tie(card.identity_.pci_address, card.device_);
  });
  if (std::ssize(cards) > largest_gpu_index)
    cards.erase(cards.begin() + largest_gpu_index, cards.end());
  for (std::int64_t index = 0; DrmCard& card : cards) {
    card.identity_.index = index++;
    for (auto [at, end] = nodes.equal_range(card.identity_.pci_address); at != end; ++at)
      card.nodes_.insert(at->second);
  }
  return cards;
}

Gpu DrmCard::read() const {
  std::error_code ignored;
  if (!fs::exists(device_, ignored)) return stale_copy(identity_, "the driver has lost this GPU");
  Gpu gpu = identity_;
  Readings& r = gpu.readings;
  // Asking a sensor would wake a laptop's card, and keep it awake.
  const bool asleep = attribute(device_ / "power/runtime_status") == "suspended";
  for (const Sensor& sensor : sensors_) {
    if (r[sensor.metric] || (asleep && info_of(sensor.metric).unit != Unit::bytes)) continue;
    const std::optional<double> value = number(read_kernel_file(sensor.path));
    const bool is_limit = sensor.metric == power_limit || sensor.metric == temperature_limit ||
                          sensor.metric == memory_temperature_limit;
    // A limit of 0 is one that is switched off.
    if (value && (*value > 0 || !is_limit)) r.set(sensor.metric, *value * sensor.scale);
  }
  if (!asleep && !hot_spot_.empty()) {
    const std::optional<double> limit = number(read_kernel_file(hot_spot_ + "crit"));
    const std::optional<double> now = number(read_kernel_file(hot_spot_ + "input"));
    if (limit && *limit > 0 && now) r.set(temperature_margin, (*limit - *now) / 1e3);
  }
  const std::optional<double> total = r[memory_total];
  const std::optional<double> used = r[memory_used];
  if (total && used) r.set(memory_free, *total - *used);
  return gpu;
}

}  // namespace memprof::top

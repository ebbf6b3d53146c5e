// AMD's and Intel's cards, from what their kernel drivers publish in /sys and /proc.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/text.hpp"
#include "cli/top/formats/fdinfo.hpp"
#include "cli/top/formats/scan.hpp"
#include "cli/top/host/device_users.hpp"
#include "cli/top/sources/drm_card.hpp"
#include "cli/top/sources/source.hpp"

namespace memprof::top {
namespace {

using Loads = std::map<std::string, double>;

/// ROCm's queues pass the kernel's scheduler by, so fdinfo counts none of their time.
constexpr const char* rocm_device = "/dev/kfd";
/// More than a desktop that belongs to another user takes.
constexpr double notable_hidden_bytes = gib;

double busiest(const Loads& loads) {
  double most = 0;
  for (const auto& [engine, load] : loads) most = std::max(most, load);
  return std::min(std::round(most * 10) / 10, 100.0);
}

/// What one process's clients on one card add up to.
struct Holding {
  GpuUse use{.memory_bytes = 0, .shared_bytes = 0};
  Loads loads;
  /// Whether a client's load is unknown.
  bool unmeasured = false;
  bool draws = false;
  bool codes_video = false;

  void add(const DrmClient& client, const std::optional<Loads>& client_loads) {
    // A sum that lacks one client would pass for the whole.
    const auto add_bytes = [](Count& sum, Count more) {
      sum = sum && more ? Count(std::min(*sum + *more, largest_size_bytes)) : Count();
    };
    add_bytes(use.memory_bytes, client.vram_bytes);
    add_bytes(use.shared_bytes, client.shared_bytes);
    unmeasured = unmeasured || !client_loads;
    for (const auto& [engine, load] : client_loads.value_or(Loads())) loads[engine] += load;
    for (const auto& [name, engine] : client.engines) {
      if (engine.busy == 0) continue;
      draws = draws || name == "gfx" || name == "render" || name == "rcs";
      codes_video =
          codes_video || name == "dec" || name == "enc" || name == "video" || name == "vcs";
    }
  }
};

class DrmSource : public Source {
 public:
  explicit DrmSource(Text root)
      : root_(std::move(root)),
        proc_(root_.value_or("") + "/proc"),
        users_(proc_, {"/dev/dri/", rocm_device}),
        moves_(!root_) {}

  Traits traits() const override {
    return {.backend = "drm", .origin = root_, .local = true, .warms_up = true, .proc = proc_};
  }

  std::optional<Snapshot> read() override {
    if (cards_.empty()) find_cards();
    const double now_s = steady_time_s();
    elapsed_s_ = now_s - std::exchange(read_at_s_, now_s);
    earlier_engines_ = std::exchange(engines_, {});
    Snapshot snapshot;
    for (const DrmCard& card : cards_) snapshot.gpus.push_back(card.read());

    std::vector<const DeviceUser*> users = users_.find(now_s);
    // A shared client goes to its first holder: a parent before its forks, but not the session's
    // manager, which keeps a copy of the compositor's.
    std::ranges::stable_partition(
        users, [](const DeviceUser* user) { return !user->name.starts_with("systemd"); });
    std::map<std::int64_t, Loads> card_loads;
    for (const DeviceUser* user : users) add_user(*user, snapshot, card_loads);
    for (Gpu& gpu : snapshot.gpus) {
      if (gpu.stale_reason) continue;
      gpu.lists_processes = true;
      add_power(gpu);
      if (users_.some_are_hidden()) warn_of_hidden(gpu, snapshot);
      if (gpu.vendor == "intel" && card_loads.contains(gpu.index))
        gpu.readings.set(Metric::gpu_util, busiest(card_loads[gpu.index]));
    }
    return snapshot;
  }

 private:
  void find_cards() {
    const std::string folder = root_.value_or("") + "/sys/class/drm";
    cards_ = DrmCard::find_all(folder);
    if (!cards_.empty()) return;
    const std::string problem = in_quotes(folder) + " has no card that amdgpu, i915 or xe drives";
    if (root_) throw InputError(problem + "; --source takes a folder that holds sys/ and proc/");
    throw NotInstalled(problem);
  }

  const DrmCard* card_of(const DrmClient& client, const OpenDevice& device) const {
    const auto found = std::ranges::find_if(cards_, [&](const DrmCard& card) {
      return client.pci_address.empty() ? card.has_node(std::string(base_name(device.path)))
                                        : card.identity().pci_address == client.pci_address;
    });
    return found == cards_.end() ? nullptr : &*found;
  }

  /// Since the last sample. Unset for a client that is new, or that has no counters.
  std::optional<Loads> measure(const std::string& key, DrmClient& client) {
    std::optional<Loads> loads;
    if (const auto before = earlier_engines_.find(key); before != earlier_engines_.end())
      loads = engine_loads(before->second, client.engines, elapsed_s_);
    engines_[key] = client.engines;
    if (!loads) return {};
    for (const auto& [name, load] : *loads)
      moves_ = moves_ || load > 0 || client.engines[name].total_cycles;
    // amdgpu names no engine for a client that has used none.
    const bool unused = client.engines.empty() && client.driver == "amdgpu";
    return moves_ && (unused || !loads->empty()) ? loads : std::nullopt;
  }

  void add_user(const DeviceUser& user, Snapshot& snapshot,
                std::map<std::int64_t, Loads>& card_loads) {
    std::map<std::int64_t, Holding> holdings;
    for (const OpenDevice& device : user.devices) {
      if (device.path == rocm_device) continue;
      const std::string text = proc_.read(user.pid, "fdinfo/" + device.descriptor);
      DrmClient client = parse_fdinfo(text);
      const DrmCard* card = card_of(client, device);
      if (text.empty() || card == nullptr) continue;
      // With no statistics, only the link says that the number has not gone to another file.
      if (client.driver.empty() && !proc_.has_open(user.pid, device.descriptor, device.path))
        continue;
      const std::int64_t index = card->identity().index;
      // Without an id, a process's descriptors cannot be told apart, and the first stands for all.
      const std::string key = fmt::format("{} {}", index, client.id.value_or(-user.pid));
      if (engines_.contains(key) || snapshot.gpus[index].stale_reason) continue;
      holdings[index].add(client, measure(key, client));
    }
    if (holdings.empty()) return;

    const bool on_rocm = std::ranges::count(user.devices, rocm_device, &OpenDevice::path) > 0;
    Process& process = snapshot.processes.emplace_back(Process{.pid = user.pid});
    process.match = Match::exact;
    for (auto& [index, holding] : holdings) {
      holding.use.index = index;
      if (!holding.unmeasured && !(on_rocm && snapshot.gpus[index].vendor == "amd"))
        holding.use.util_pct = busiest(holding.loads);
      for (const auto& [engine, load] : holding.loads) card_loads[index][engine] += load;
      if (holding.codes_video && process.kind == Kind::compute) process.kind = Kind::video;
      if (holding.draws) process.kind = Kind::graphics;
      process.gpus.push_back(holding.use);
    }
  }

  /// Intel's cards count energy, and give no power.
  void add_power(Gpu& gpu) {
    const std::optional<double> now = gpu.readings[Metric::energy];
    const std::optional<double> before = std::exchange(energies_[gpu.index], now);
    // A counter that stands still is a saved one, or has not been updated yet.
    if (now && before && *now > *before)
      gpu.readings.set(Metric::power, std::round((*now - *before) / elapsed_s_ * 10) / 10);
  }

  static void warn_of_hidden(const Gpu& gpu, Snapshot& snapshot) {
    double rest = gpu.readings[Metric::memory_used].value_or(0);
    for (const Process& process : snapshot.processes) {
      if (const GpuUse* use = process.use_of(gpu.index))
        rest -= static_cast<double>(use->memory_bytes.value_or(0));
    }
    // Only discrete cards count energy. An integrated one would warn on every laptop.
    if (gpu.vendor == "intel" && gpu.readings[Metric::energy]) {
      snapshot.warn(
          "only root sees other users' processes, and an Intel card's load leaves them out");
    } else if (rest > notable_hidden_bytes) {
      snapshot.warn(
          "over 1 GiB of an AMD card is unattributed; only root sees other users' processes");
    }
  }

  Text root_;
  Procfs proc_;
  DeviceUsers users_;
  std::vector<DrmCard> cards_;
  /// Whether time passes for its counters. In a saved tree, a load of 0 would be no measurement.
  bool moves_;
  double read_at_s_ = 0;
  double elapsed_s_ = 0;
  /// By card and client.
  std::map<std::string, Engines> engines_;
  std::map<std::string, Engines> earlier_engines_;
  std::map<std::int64_t, std::optional<double>> energies_;
};

}  // namespace

std::unique_ptr<Source> make_drm_source(const Text& root) {
  return std::make_unique<DrmSource>(root);
}

}  // namespace memprof::top

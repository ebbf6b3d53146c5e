// This machine's GPUs, from the driver's own library.
#include <algorithm>

#include "cli/top/sources/nvml_card.hpp"
#include "cli/top/sources/source.hpp"
#include "hardware/nvml_library.hpp"
#include "memprof/error.hpp"

namespace memprof::top {
namespace {

using Clock = std::chrono::steady_clock;

constexpr const char* alternatives =
    "; --source reads a log or a dcgm-exporter URL instead, and --demo simulates three GPUs";
/// Starting NVML afresh can take seconds, and interrupts the other cards' counters.
constexpr std::chrono::seconds restart_period(10);

class NvmlSource : public Source {
 public:
  ~NvmlSource() override { stop(); }

  Traits traits() const override { return {.backend = "nvml", .local = true, .warms_up = true}; }

  std::optional<Snapshot> read() override {
    if (!started_ || (lost_at_ && Clock::now() - *lost_at_ > restart_period)) start();
    Snapshot snapshot;
    bool lost = false;
    for (Slot& slot : slots_) {
      Gpu& gpu = snapshot.gpus.emplace_back(slot.identity);
      if (slot.card && slot.card->read(gpu)) {
        add_card_processes(nvml::Card(slot.handle), gpu, snapshot);
        continue;
      }
      gpu = stale_copy(gpu, slot.problem);
      lost = lost || !slot.forbidden;
    }
    lost_at_ = lost ? std::optional(lost_at_.value_or(Clock::now())) : std::nullopt;
    return snapshot;
  }

 private:
  struct Slot {
    Gpu identity;
    nvmlDevice_t handle = nullptr;
    std::optional<NvmlCard> card;
    std::string problem = "the driver has lost this GPU";
    bool forbidden = false;
  };

  void stop() {
    for (Slot& slot : slots_) slot.card.reset();
    if (started_) NVML_CALL(nvmlShutdown);
    started_ = false;
    lost_at_.reset();
  }

  void start() {
    stop();
    if (nvml::library() == nullptr) {
      throw NotInstalled(std::string("NVML (libnvidia-ml.so.1) is not installed: it comes with "
                                     "NVIDIA's driver") +
                         alternatives);
    }
    unsigned count = 0;
    nvmlReturn_t status = NVML_CALL(nvmlInit_v2);
    started_ = status == NVML_SUCCESS;
    if (started_) status = NVML_CALL(nvmlDeviceGetCount_v2, &count);
    if (count == 0) {
      stop();
      throw RunError((status == NVML_SUCCESS ? "NVML finds no GPU"
                                             : "NVML did not start: " + nvml_error_text(status)) +
                     alternatives);
    }
    for (unsigned index = 0; index < count; ++index) connect(index);
  }

  /// A card keeps the index that it first had, although NVML renumbers them when one goes.
  void connect(unsigned index) {
    nvmlDevice_t handle = nullptr;
    const nvmlReturn_t status = NVML_CALL(nvmlDeviceGetHandleByIndex_v2, index, &handle);
    const Gpu next{.index = std::ssize(slots_)};
    if (status != NVML_SUCCESS) {
      if (index < slots_.size()) return;
      slots_.push_back({.identity = next,
                        .problem = "NVML cannot open this GPU: " + nvml_error_text(status),
                        .forbidden = status == NVML_ERROR_NO_PERMISSION});
      return;
    }
    NvmlCard card(handle);
    auto slot = std::ranges::find_if(slots_, [&](const Slot& old) {
      const bool same =
          old.identity.uuid ? old.identity.uuid == card.uuid() : old.identity.index == index;
      return same && !old.card;
    });
    if (slot == slots_.end()) {
      // A lost card may still be counted, with no UUID to be had.
      if (!card.uuid() && index < slots_.size()) return;
      slot = slots_.insert(slot, {.identity = next});
    }
    slot->identity.name = card.name();
    slot->identity.uuid = card.uuid();
    slot->identity.pci_address = card.pci_address();
    slot->handle = handle;
    slot->card = std::move(card);
  }

  bool started_ = false;
  std::optional<Clock::time_point> lost_at_;
  std::vector<Slot> slots_;
};

}  // namespace

std::unique_ptr<Source> make_nvml_source() { return std::make_unique<NvmlSource>(); }

}  // namespace memprof::top

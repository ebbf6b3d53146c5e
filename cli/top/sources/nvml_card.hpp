// One card's readings and processes, from NVML.
#pragma once

#include <chrono>
#include <memory>

#include "cli/top/snapshot.hpp"
#include "hardware/nvml.hpp"

struct nvmlGpmSample_st;

namespace memprof::top {

/// It must not outlive the NVML session that gave its handle.
class NvmlCard {
 public:
  explicit NvmlCard(nvmlDevice_st* handle);

  const Text& name() const { return name_; }
  const Text& uuid() const { return uuid_; }
  const Text& pci_address() const { return pci_address_; }

  /// False if the card has gone.
  bool read(Gpu& gpu);

 private:
  struct FreeSample {
    void operator()(nvmlGpmSample_st* sample) const;
  };
  using Sample = std::unique_ptr<nvmlGpmSample_st, FreeSample>;

  void read_counters();

  nvmlDevice_st* handle_;
  Text name_;
  Text uuid_;
  Text pci_address_;
  bool has_counters_ = false;
  Sample last_sample_;
  std::chrono::steady_clock::time_point sampled_at_;
  Readings counters_;
};

/// Adds that card's MIG instances to `gpu`, and its processes as users of `gpu`.
void add_card_processes(const nvml::Card& card, Gpu& gpu, Snapshot& snapshot);

/// For a source that knows no processes: adds them wherever NVML has a card with the same UUID.
void add_local_processes(Snapshot& snapshot);

std::string nvml_error_text(int code);

}  // namespace memprof::top

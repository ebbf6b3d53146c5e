// NVML, loaded at run time, so that memprof starts on machines without a driver.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

struct nvmlDevice_st;

namespace memprof::nvml {

/// NVML is absent, or does not know the card.
class Unavailable : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// CUDA's 16 bytes as NVML spells them: "GPU-xxxxxxxx-xxxx-...".
std::string format_uuid(const std::array<unsigned char, 16>& bytes);

/// Why clocks are held down, from NVML's mask: "power", "heat" or "hardware". Idling is no cause.
std::vector<std::string> throttle_causes(std::uint64_t mask);

/// Percentages of time.
struct Utilization {
  double gpu = 0;
  double memory = 0;
};

struct ProcessMemory {
  std::int64_t pid = 0;
  std::optional<std::int64_t> bytes;
};

enum class Clients : std::uint8_t { compute, mps, graphics };

/// A reading that the card or the driver does not give is unset.
class Card {
 public:
  /// NVML's order of cards is not CUDA's, so only a UUID is safe. Throws Unavailable.
  explicit Card(const std::string& uuid);
  explicit Card(nvmlDevice_st* handle) : handle_(handle) {}

  nvmlDevice_st* handle() const { return handle_; }
  std::optional<Utilization> utilization() const;
  std::optional<double> power_watts() const;
  /// Since the driver was loaded.
  std::optional<double> energy_joules() const;
  std::optional<std::vector<std::string>> throttled_by() const;
  std::optional<std::vector<ProcessMemory>> processes(Clients clients = Clients::compute) const;
  std::size_t process_count() const;
  /// This process's whole footprint. It must have a context on the card.
  std::optional<std::int64_t> own_bytes() const;

 private:
  nvmlDevice_st* handle_ = nullptr;
};

/// Unset where that constructor would throw.
std::optional<Card> find_card(const std::string& uuid);

}  // namespace memprof::nvml

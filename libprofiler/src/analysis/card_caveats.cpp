#include "analysis/card_caveats.hpp"

#include "base/units.hpp"
#include "profile/findings.hpp"

namespace memprof {

/// Less than this, and a real card's driver or another load order may tip the run over.
constexpr double thin_margin = 0.02;

void add_virtual_card_warnings(Run& run) {
  if (run.device.kind != DeviceKind::virtual_gpu || run.status != Status::ok) return;
  const Memory& memory = run.memory;
  const auto capacity = static_cast<double>(run.device.capacity_bytes.value_or(0));
  if (memory.headroom_bytes &&
      static_cast<double>(*memory.headroom_bytes) < thin_margin * capacity) {
    warn(
        run, "thin_margin",
        "Under 2% of the card is spare. A real card's capacity differs a little by driver, so this "
        "may not fit there.");
  } else if (capacity > 0 && static_cast<double>(memory.footprint_bytes.value_or(0)) >
                                 (1 - thin_margin) * capacity) {
    warn(run, "reserved_near_capacity",
         "Reserved memory came within 2% of the card. If that slack cannot be given back, this may "
         "not fit a real card with a little less; a smaller --gpu-memory shows whether it can.");
  }
  const std::int64_t reserved = memory.peak_reserved_bytes.value_or(0);
  const std::int64_t slack = reserved - memory.peak_allocated_bytes.value_or(reserved);
  if (slack > gib && slack > reserved / 5) {
    warn(
        run, codes::much_slack,
        "Over a fifth of reserved memory is slack, whose size depends on the addresses that the "
        "driver hands out. Real cards have reserved up to 11% more than the virtual one, and could "
        "differ further. Allocated memory is not affected.");
  }
}

}  // namespace memprof

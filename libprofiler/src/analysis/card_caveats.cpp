#include "analysis/card_caveats.hpp"

#include "base/units.hpp"
#include "profile/finalise.hpp"
#include "profile/findings.hpp"
#include "profile/runs.hpp"

namespace memprof {

namespace {

/// One card's capacity differs by so much between drivers.
constexpr std::int64_t capacity_error_bytes = 150'000'000;
/// With less of the card spare, that or another order of loading may tip a run over.
constexpr double thin_margin = 0.02;
/// What vLLM itself keeps for the driver (KV_CACHE_NON_TORCH_RESERVE_BYTES).
constexpr std::int64_t least_server_headroom_bytes = 512 * mib;
/// Real cards have reserved so much more than the virtual one.
constexpr double reserved_error = 0.11;

void add_margin_finding(Run& run) {
  const Memory& m = run.memory;
  if (!m.headroom_bytes || !run.device.capacity_bytes) return;
  const auto share_of_card = [&](std::int64_t bytes) {
    return static_cast<double>(bytes) / static_cast<double>(*run.device.capacity_bytes);
  };
  const double spare = share_of_card(*m.headroom_bytes);
  if (run.status == Status::out_of_memory) {
    if (is_rerun(run)) mark_if_within_capacity_error(run);
  } else if (fills_card(run)) {
    // It sizes its pool to whatever card it finds, so its margin is always thin.
    if (*m.headroom_bytes < least_server_headroom_bytes) {
      warn(run, "thin_margin",
           "Under {bytes} of the card is spare, so its warm-up may fail on a real one.",
           {{"bytes", least_server_headroom_bytes}});
    }
  } else if (spare < thin_margin) {
    warn(run, "too_close",
         "Under 2% of the card is spare, and a real card's capacity differs a little by driver. A "
         "run on that card would settle it (--device cuda).");
  } else if (share_of_card(m.footprint_bytes.value_or(0)) > 1 - thin_margin) {
    if (spare < reserved_error) {
      warn(run, "too_close",
           "PyTorch's cache filled the card, and real cards have needed up to 11% more than the "
           "virtual one to place the same tensors. A run on that card would settle it (--device "
           "cuda); expandable segments make it safer.");
    } else {
      warn(run, "reserved_near_capacity",
           "Reserved memory came within 2% of the card. If that slack cannot be given back, this "
           "may not fit a real card with a little less; a smaller --gpu-memory shows whether it "
           "can.");
    }
  }
}

}  // namespace

void mark_if_within_capacity_error(Run& run) {
  const auto headroom = run.memory.headroom_bytes;
  if (!headroom || std::abs(*headroom) >= capacity_error_bytes) return;
  warn(run, "too_close",
       "A card's capacity differs by up to {error_bytes} between drivers. A run on that card would "
       "settle it.",
       {{"error_bytes", capacity_error_bytes}});
}

void add_virtual_card_warnings(Run& run) {
  if (run.device.kind != DeviceKind::virtual_gpu || run.status == Status::failed) return;
  add_margin_finding(run);
  if (run.status != Status::ok) return;
  const Memory& memory = run.memory;
  const std::int64_t reserved = memory.peak_reserved_bytes.value_or(0);
  const std::int64_t slack = reserved - memory.peak_allocated_bytes.value_or(reserved);
  if (slack > gib && slack > reserved / 5) {
    warn(
        run, "much_slack",
        "Over a fifth of reserved memory is slack, whose size depends on the addresses that the "
        "driver hands out. Real cards have reserved up to 11% more than the virtual one, and could "
        "differ further. Allocated memory is not affected.");
  }
}

}  // namespace memprof

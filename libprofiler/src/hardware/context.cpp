#include "hardware/context.hpp"

#include <algorithm>

#include "base/units.hpp"
#include "hardware/nvml.hpp"
#include "profile/findings.hpp"

namespace memprof {

void measure_context(Run& run, const std::string& uuid, std::int64_t used_bytes,
                     std::int64_t reserved_bytes) {
  constexpr std::int64_t noticeable_bytes = 256 * mib;
  const std::optional<nvml::Card> card = nvml::find_card(uuid);
  const std::optional<std::int64_t> own_bytes = card ? card->own_bytes() : std::nullopt;
  run.memory.outside_allocator_bytes =
      std::max<std::int64_t>(own_bytes.value_or(used_bytes) - reserved_bytes, 0);
  const bool is_virtual = run.device.kind == DeviceKind::virtual_gpu;
  if (own_bytes && used_bytes - *own_bytes > noticeable_bytes) {
    warn(run, "shared_card",
         "Other processes hold {bytes} of this card. The headroom is that of an empty card.",
         {{"bytes", used_bytes - *own_bytes}});
  } else if (!own_bytes && (!is_virtual || (card && card->process_count() > 1))) {
    warn(run, "context_unconfirmed",
         "NVML has no figure for this process, so its CUDA context includes whatever other "
         "processes hold on this card.");
  }
}

void warn_of_managed_memory(Run& run, std::int64_t bytes) {
  run.memory.managed_bytes = bytes;
  drop_findings(run, "managed_memory");
  warn(run, "managed_memory",
       "{bytes} is managed memory, which is not part of the need. A real card holds as much of it "
       "as there is room for, and runs slowly on the rest.",
       {{"bytes", bytes}});
}

}  // namespace memprof

#include "memprof/tape.hpp"

#include "capture/slots.hpp"
#include "capture/thread_context.hpp"

namespace memprof::internal {

Tape::Tape(std::vector<Event>& events) { capture::taped_events = &events; }

Tape::~Tape() { capture::taped_events = nullptr; }

void record_withheld(int device, std::span<const Tape::Event> events) {
  Origin origin = capture::thread_context().origin();
  capture::record(device, [&](Recorder& recorder) {
    for (const auto& [address, bytes, label] : events) {
      origin.role = label.role;
      origin.region = label.region;
      bytes > 0 ? recorder.allocate(address, bytes, origin) : recorder.free(address);
    }
  });
}

Labeller::Labeller()
    : role_(capture::thread_context().role),
      region_(capture::thread_context().region),
      outer_role_(role_),
      outer_region_(region_) {}

Labeller::~Labeller() {
  role_ = outer_role_;
  region_ = outer_region_;
}

}  // namespace memprof::internal

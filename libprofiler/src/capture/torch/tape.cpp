#include "memprof/tape.hpp"

#include "capture/thread_context.hpp"

namespace memprof::internal {

Tape::Tape(std::vector<Event>& events) { capture::taped_events = &events; }

Tape::~Tape() { capture::taped_events = nullptr; }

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

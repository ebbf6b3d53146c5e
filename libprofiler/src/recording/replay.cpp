#include "recording/replay.hpp"

#include <utility>

namespace memprof {

Replay::Replay(Labels labels) : recorder_(labels) {
  recorder_.set_time(0);
  recorder_.resume({});
}

void Replay::play(const Event& event) {
  if (event.time_us > last_us_) {
    last_us_ = event.time_us;
    if (first_us_ == 0) first_us_ = last_us_;
    recorder_.set_time(static_cast<double>(last_us_ - first_us_) / 1e3);
  }
  const auto role = static_cast<Role>(event.role);
  const auto name = static_cast<NameId>(event.name);
  const auto stack = static_cast<StackId>(event.stack);
  const LiveBlock block{
      .address = event.address, .bytes = event.bytes, .region = name, .stack = stack};
  switch (event.kind) {
    case Event::Kind::allocate:
      return recorder_.allocate(event.address, event.bytes,
                                {role, name, phase_, stack, static_cast<ThreadId>(event.thread)});
    case Event::Kind::free:
      return recorder_.free(event.address);
    case Event::Kind::reserve:
      return recorder_.add_segment(block);
    case Event::Kind::release:
      return recorder_.remove_segment(event.bytes);
    case Event::Kind::out_of_memory:
      recorder_.out_of_memory(event.bytes, phase_);
      return recorder_.explain_out_of_memory(
          {.device_bytes = event.device_free_bytes,
           .limit_bytes = event.limit_bytes > 0 ? std::optional(event.limit_bytes) : std::nullopt});
    case Event::Kind::tag:
      recorder_.tag(event.address, role, name);
      if (event.bytes >= 0) recorder_.describe_elements(event.address, event.bytes);
      return;
    case Event::Kind::begin_phase:
      watch_ = recorder_.begin_phase(phase_ = name, event.bytes);
      return;
    case Event::Kind::end_phase:
      phase_ = 0;
      return recorder_.end_phase(watch_, nullptr);
    case Event::Kind::idle:
      recorder_.idle();
      return;
    case Event::Kind::update:
      return recorder_.end_update();
    case Event::Kind::found:
      return found_.blocks.push_back(block);
    case Event::Kind::resume:
      found_.reserved_bytes = event.bytes;
      return recorder_.resume(std::exchange(found_, {}));
  }
}

}  // namespace memprof

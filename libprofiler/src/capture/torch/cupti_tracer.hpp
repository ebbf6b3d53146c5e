// Turns CUPTI's Activity API on and off. Tracing needs no special rights.
#pragma once

#include <memory>
#include <stdexcept>

#include "capture/torch/activity_log.hpp"

struct CUpti_Subscriber_st;

namespace memprof::capture {

class TracerUnavailable : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// CUPTI serves one client in a process, and this is that client for as long as it lives.
class CuptiTracer {
 public:
  /// Throws TracerUnavailable with the reason.
  explicit CuptiTracer(int device);
  CuptiTracer(const CuptiTracer&) = delete;
  CuptiTracer& operator=(const CuptiTracer&) = delete;
  ~CuptiTracer();

  /// Waits for the device, and stops tracing.
  Trace finish(std::span<const LiveBlock> segments);

 private:
  void stop();

  int device_;
  ActivityLog log_;
  CUpti_Subscriber_st* subscriber_ = nullptr;
};

}  // namespace memprof::capture

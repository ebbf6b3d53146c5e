#include "capture/torch/cupti_tracer.hpp"

#include <c10/util/StringUtil.h>
#include <cuda_runtime_api.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <mutex>
#include <utility>

#include "base/text.hpp"
#include "capture/backend.hpp"
#include "capture/torch/cupti_records.hpp"

namespace memprof::capture {
namespace {

constexpr std::size_t buffer_bytes = 4 << 20;

// A marker's record is written only beside an API call's, hence RUNTIME and DRIVER. KERNEL, unlike
// CONCURRENT_KERNEL, would run kernels one at a time.
constexpr std::array traced_kinds = {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
                                     CUPTI_ACTIVITY_KIND_MEMCPY,
                                     CUPTI_ACTIVITY_KIND_MEMSET,
                                     CUPTI_ACTIVITY_KIND_MEMORY2,
                                     CUPTI_ACTIVITY_KIND_RUNTIME,
                                     CUPTI_ACTIVITY_KIND_DRIVER,
                                     CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION};

/// Never held over a flush or a count of dropped records: CUPTI would deadlock.
std::mutex log_mutex;
std::atomic<ActivityLog*> running_log;

void CUPTIAPI lend_buffer(std::uint8_t** buffer, std::size_t* size, std::size_t* most_records) {
  *buffer = static_cast<std::uint8_t*>(std::aligned_alloc(8, buffer_bytes));
  *size = *buffer != nullptr ? buffer_bytes : 0;
  *most_records = 0;
}

void CUPTIAPI take_buffer(CUcontext, std::uint32_t, std::uint8_t* buffer, std::size_t,
                          std::size_t valid_bytes) {
  const std::scoped_lock lock(log_mutex);
  if (ActivityLog* log = running_log) {
    try {
      log->add_buffer({buffer, valid_bytes});
    } catch (...) {
      log->add_dropped(1);
    }
  }
  std::free(buffer);
}

void CUPTIAPI ignore_callback(void*, CUpti_CallbackDomain, CUpti_CallbackId, const void*) {}

void check(CUptiResult result) {
  if (result == CUPTI_SUCCESS) return;
  const char* name = "an unknown error";
  cuptiGetResultString(result, &name);
  throw TracerUnavailable(c10::str("CUPTI did not start: ", name));
}

CUpti_SubscriberHandle subscribe() {
  // Another version would fill other record structs than those that we read.
  std::uint32_t version = 0;
  check(cuptiGetVersion(&version));
  if (!fills_our_records(version)) {
    throw TracerUnavailable(
        c10::str("CUPTI is version ", version, ", and memprof was built for ", CUPTI_API_VERSION));
  }
  std::array<char, 256> holder{};
  CUpti_SubscriberHandle subscriber = nullptr;
  const CUptiResult result = subscribe_to_cupti(&subscriber, &ignore_callback, holder);
  if (result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED) {
    throw TracerUnavailable(
        c10::str("CUPTI is taken by ", holder[0] != 0 ? printable(holder.data()) : "another tool"));
  }
  check(result);
  return subscriber;
}

}  // namespace

CuptiTracer::CuptiTracer(int device) : device_(device), log_(device), subscriber_(subscribe()) {
  try {
    // Or else CUPTI's own buffers would take device memory. A refusal costs only that.
    std::uint8_t on_host = 1;
    std::size_t size = sizeof on_host;
    cuptiActivitySetAttribute(CUPTI_ACTIVITY_ATTR_MEM_ALLOCATION_TYPE_HOST_PINNED, &size, &on_host);
    check(cuptiActivityRegisterCallbacks(&lend_buffer, &take_buffer));
    running_log = &log_;
    for (const CUpti_ActivityKind kind : traced_kinds) check(cuptiActivityEnable(kind));
  } catch (...) {
    stop();
    throw;
  }
}

CuptiTracer::~CuptiTracer() { stop(); }

void CuptiTracer::stop() {
  if (subscriber_ == nullptr) return;
  for (const CUpti_ActivityKind kind : traced_kinds) cuptiActivityDisable(kind);
  cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  std::size_t dropped = 0;
  cuptiActivityGetNumDroppedRecords(nullptr, 0, &dropped);
  {
    const std::scoped_lock lock(log_mutex);
    log_.add_dropped(static_cast<std::int64_t>(dropped));
    running_log = nullptr;
  }
  cuptiUnsubscribe(std::exchange(subscriber_, nullptr));
}

Trace CuptiTracer::finish(std::span<const LiveBlock> segments) {
  // A flush does not wait for kernels that are still running.
  int current = 0;
  cudaGetDevice(&current);
  cudaSetDevice(device_);
  cudaDeviceSynchronize();
  cudaSetDevice(current);
  stop();
  return log_.summarize(segments);
}

bool push_trace_marker(const ThreadContext& context) noexcept {
  return running_log.load(std::memory_order_relaxed) != nullptr &&
         cuptiActivityPushExternalCorrelationId(marker_kind, marker_of(context)) == CUPTI_SUCCESS;
}

void pop_trace_marker() noexcept {
  std::uint64_t popped = 0;
  cuptiActivityPopExternalCorrelationId(marker_kind, &popped);
}

}  // namespace memprof::capture

// What differs between the versions of CUPTI, from CUDA 12.6 on.
#pragma once

#include <cupti.h>

#include <span>

namespace memprof::capture {

// It fills only its newest version of each record. Before CUDA 13, its versions just count up.
#if CUPTI_API_VERSION >= 130100
using KernelRecord = CUpti_ActivityKernel11;
#elif CUPTI_API_VERSION >= 130000
using KernelRecord = CUpti_ActivityKernel10;
#else
using KernelRecord = CUpti_ActivityKernel9;
#endif
using CopyRecord = CUpti_ActivityMemcpy6;
using MemsetRecord = CUpti_ActivityMemset4;
using MemoryRecord = CUpti_ActivityMemory4;
using MarkerRecord = CUpti_ActivityExternalCorrelation;

/// Kineto uses CUSTOM0 and CUSTOM1.
inline constexpr auto marker_kind = CUPTI_EXTERNAL_CORRELATION_KIND_CUSTOM2;

/// Whether that version of the library fills the records above.
constexpr bool fills_our_records(std::uint32_t version) {
  return version < 130000 ? version == CUPTI_API_VERSION : version / 100 == CUPTI_API_VERSION / 100;
}

/// From CUDA 13 on, a refusal leaves in `holder` the name of the tool that has CUPTI.
inline CUptiResult subscribe_to_cupti(CUpti_SubscriberHandle* subscriber,
                                      CUpti_CallbackFunc callback,
                                      [[maybe_unused]] std::span<char> holder) {
#if CUPTI_API_VERSION >= 130000
  CUpti_SubscriberParams parameters{.structSize = CUpti_SubscriberParams_STRUCT_SIZE,
                                    .subscriberName = "memprof",
                                    .oldSubscriberName = holder.data(),
                                    .oldSubscriberSize = holder.size() - 1};
  return cuptiSubscribe_v2(subscriber, callback, nullptr, &parameters);
#else
  return cuptiSubscribe(subscriber, callback, nullptr);
#endif
}

}  // namespace memprof::capture

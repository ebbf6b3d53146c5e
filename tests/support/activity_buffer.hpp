// Builds a buffer of real CUPTI record structs.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "capture/torch/cupti_records.hpp"

namespace memprof::testing {

class ActivityBuffer {
 public:
  ActivityBuffer& kernel(const char* name, std::uint32_t correlation, std::uint64_t start_ns,
                         std::uint64_t end_ns, std::uint32_t device = 0) {
    return add(capture::KernelRecord{.kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
                                     .start = start_ns,
                                     .end = end_ns,
                                     .deviceId = device,
                                     .correlationId = correlation,
                                     .name = name});
  }

  ActivityBuffer& copy(std::uint32_t correlation, std::uint64_t bytes, std::uint64_t start_ns,
                       std::uint64_t end_ns) {
    return add(capture::CopyRecord{.kind = CUPTI_ACTIVITY_KIND_MEMCPY,
                                   .bytes = bytes,
                                   .start = start_ns,
                                   .end = end_ns,
                                   .correlationId = correlation});
  }

  ActivityBuffer& marker(std::uint32_t correlation, std::uint64_t id,
                         CUpti_ExternalCorrelationKind owner = capture::marker_kind) {
    return add(capture::MarkerRecord{.kind = CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION,
                                     .externalKind = owner,
                                     .externalId = id,
                                     .correlationId = correlation});
  }

  ActivityBuffer& allocation(
      std::uint64_t address, std::uint64_t bytes, std::uint64_t time_ns,
      CUpti_ActivityMemoryOperationType operation = CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_ALLOCATION,
      CUpti_ActivityMemoryKind place = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE) {
    return add(capture::MemoryRecord{.kind = CUPTI_ACTIVITY_KIND_MEMORY2,
                                     .memoryOperationType = operation,
                                     .memoryKind = place,
                                     .address = address,
                                     .bytes = bytes,
                                     .timestamp = time_ns});
  }

  template <class Record>
  ActivityBuffer& add(const Record& record) {
    const auto* start = reinterpret_cast<const std::uint8_t*>(&record);
    bytes_.insert(bytes_.end(), start, start + sizeof record);
    return *this;
  }

  std::span<std::uint8_t> bytes() { return bytes_; }

 private:
  std::vector<std::uint8_t> bytes_;
};

}  // namespace memprof::testing

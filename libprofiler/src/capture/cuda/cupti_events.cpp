#include "capture/cuda/cupti_events.hpp"

#include <cupti.h>
#include <fmt/format.h>

#include <map>
#include <memory>
#include <mutex>
#include <set>

#include "capture/cuda/driver.hpp"
#include "memprof/error.hpp"

namespace memprof::capture {
namespace {

using virtual_gpu::device_page_bytes;
using virtual_gpu::MemoryEvent;
using Kind = MemoryEvent::Kind;

constexpr std::array watched_calls = {CUPTI_DRIVER_TRACE_CBID_cuMemAlloc_v2,
                                      CUPTI_DRIVER_TRACE_CBID_cuMemAllocPitch_v2,
                                      CUPTI_DRIVER_TRACE_CBID_cuMemAllocManaged,
                                      CUPTI_DRIVER_TRACE_CBID_cuMemFree_v2,
                                      CUPTI_DRIVER_TRACE_CBID_cuMemAllocAsync,
                                      CUPTI_DRIVER_TRACE_CBID_cuMemAllocAsync_ptsz,
                                      CUPTI_DRIVER_TRACE_CBID_cuMemAllocFromPoolAsync,
                                      CUPTI_DRIVER_TRACE_CBID_cuMemAllocFromPoolAsync_ptsz,
                                      CUPTI_DRIVER_TRACE_CBID_cuMemFreeAsync,
                                      CUPTI_DRIVER_TRACE_CBID_cuMemFreeAsync_ptsz,
                                      CUPTI_DRIVER_TRACE_CBID_cuMemPoolDestroy,
                                      CUPTI_DRIVER_TRACE_CBID_cuMemCreate,
                                      CUPTI_DRIVER_TRACE_CBID_cuMemRelease,
                                      CUPTI_DRIVER_TRACE_CBID_cuMemMap,
                                      CUPTI_DRIVER_TRACE_CBID_cuMemUnmap};

int current_card() {
  CUdevice device = 0;
  return DRIVER_DOES(cuCtxGetDevice, &device) ? device : 0;
}

std::int64_t pool_figure(CUmemoryPool pool, CUmemPool_attribute which) {
  std::int64_t bytes = 0;
  return DRIVER_DOES(cuMemPoolGetAttribute, pool, which, &bytes) ? bytes : 0;
}

/// Follows the calls, and works out what the process holds of each card.
class Translator {
 public:
  explicit Translator(virtual_gpu::MemoryListener listener) : listener_(listener) {}

  /// An address may be given out again as soon as its release has begun.
  void before(CUpti_CallbackId call, const void* parameters) {
    const std::scoped_lock lock(mutex_);
    switch (call) {
      case CUPTI_DRIVER_TRACE_CBID_cuMemFree_v2:
        return release(static_cast<const cuMemFree_v2_params*>(parameters)->dptr);
      case CUPTI_DRIVER_TRACE_CBID_cuMemFreeAsync:
      case CUPTI_DRIVER_TRACE_CBID_cuMemFreeAsync_ptsz:
        return release(static_cast<const cuMemFreeAsync_params*>(parameters)->dptr);
      case CUPTI_DRIVER_TRACE_CBID_cuMemPoolDestroy:
        for (auto& [device, card] : cards_)
          card.pools.erase(static_cast<const cuMemPoolDestroy_params*>(parameters)->pool);
        return;
      case CUPTI_DRIVER_TRACE_CBID_cuMemRelease: {
        const auto handle = static_cast<const cuMemRelease_params*>(parameters)->handle;
        if (auto found = handles_.extract(handle)) drop(std::move(found.mapped()));
        return;
      }
      case CUPTI_DRIVER_TRACE_CBID_cuMemUnmap:
        return unmap(*static_cast<const cuMemUnmap_params*>(parameters));
      default:
        return;
    }
  }

  void after(CUpti_CallbackId id, const CUpti_CallbackData& call) {
    const std::scoped_lock lock(mutex_);
    const void* parameters = call.functionParams;
    switch (id) {
      case CUPTI_DRIVER_TRACE_CBID_cuMemAlloc_v2: {
        const auto& p = *static_cast<const cuMemAlloc_v2_params*>(parameters);
        if (succeeded(call, p.bytesize)) add_paged(*p.dptr, p.bytesize, call.context);
        return;
      }
      case CUPTI_DRIVER_TRACE_CBID_cuMemAllocPitch_v2: {
        const auto& p = *static_cast<const cuMemAllocPitch_v2_params*>(parameters);
        if (succeeded(call, p.WidthInBytes * p.Height))
          add_paged(*p.dptr, *p.pPitch * p.Height, call.context);
        return;
      }
      case CUPTI_DRIVER_TRACE_CBID_cuMemAllocManaged: {
        const auto& p = *static_cast<const cuMemAllocManaged_params*>(parameters);
        if (succeeded(call, p.bytesize))
          add(Kind::allocate_managed, *p.dptr, {.bytes = p.bytesize, .context = call.context});
        return;
      }
      case CUPTI_DRIVER_TRACE_CBID_cuMemAllocAsync:
      case CUPTI_DRIVER_TRACE_CBID_cuMemAllocAsync_ptsz: {
        const auto& p = *static_cast<const cuMemAllocAsync_params*>(parameters);
        CUmemoryPool pool = nullptr;
        if (succeeded(call, p.bytesize) && DRIVER_DOES(cuDeviceGetMemPool, &pool, current_card()))
          add_pooled(*p.dptr, p.bytesize, pool);
        return;
      }
      case CUPTI_DRIVER_TRACE_CBID_cuMemAllocFromPoolAsync:
      case CUPTI_DRIVER_TRACE_CBID_cuMemAllocFromPoolAsync_ptsz: {
        const auto& p = *static_cast<const cuMemAllocFromPoolAsync_params*>(parameters);
        if (succeeded(call, p.bytesize)) add_pooled(*p.dptr, p.bytesize, p.pool);
        return;
      }
      case CUPTI_DRIVER_TRACE_CBID_cuMemCreate: {
        const auto& p = *static_cast<const cuMemCreate_params*>(parameters);
        if (succeeded(call, p.size) && p.prop->location.type == CU_MEM_LOCATION_TYPE_DEVICE)
          create(*p.handle, {.device = p.prop->location.id, .bytes = p.size});
        return;
      }
      case CUPTI_DRIVER_TRACE_CBID_cuMemMap:
        if (succeeded(call, 0)) map(*static_cast<const cuMemMap_params*>(parameters));
        return;
      default:
        return;
    }
  }

  void end_context(CUcontext context) {
    const std::scoped_lock lock(mutex_);
    for (const auto& [address, buffer] : std::map(buffers_)) {
      if (buffer.context == context) release(address);
    }
  }

  void refresh(int device) {
    const std::scoped_lock lock(mutex_);
    if (!cards_[device].pools.empty()) send({.device = device});
  }

 private:
  struct Buffer {
    int device = current_card();
    std::size_t bytes = 0;
    /// Null for one that outlives its context.
    CUcontext context = nullptr;
    bool is_paged = false;
  };
  /// Of cuMemCreate. They are held until they are both released and unmapped.
  struct Pages {
    int device = 0;
    std::size_t bytes = 0;
    CUdeviceptr announced = 0;
  };
  struct Card {
    std::int64_t paged_bytes = 0;
    /// How many buffers lie in each page that may be shared, which is a buffer's last.
    std::map<CUdeviceptr, int> sharers;
    std::set<CUmemoryPool> pools;
  };

  void send(MemoryEvent event) {
    const Card& card = cards_[event.device];
    event.reserved_bytes = card.paged_bytes;
    for (CUmemoryPool pool : card.pools) {
      const std::int64_t reserved = pool_figure(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT);
      const std::int64_t spare = reserved - pool_figure(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT);
      event.reserved_bytes += reserved;
      event.cached_bytes += spare - spare % virtual_gpu::pool_step_bytes;
    }
    listener_(event);
  }

  void send(Kind kind, int device, CUdeviceptr address, std::size_t bytes) {
    send({.kind = kind,
          .device = device,
          .address = address,
          .bytes = static_cast<std::int64_t>(bytes)});
  }

  bool succeeded(const CUpti_CallbackData& call, std::size_t bytes) {
    const CUresult result = *static_cast<const CUresult*>(call.functionReturnValue);
    if (result != CUDA_ERROR_OUT_OF_MEMORY) return result == CUDA_SUCCESS;
    std::size_t free_bytes = 0;
    std::size_t total_bytes = 0;
    DRIVER_DOES(cuMemGetInfo, &free_bytes, &total_bytes);
    send({.kind = Kind::fail,
          .device = current_card(),
          .bytes = static_cast<std::int64_t>(bytes),
          .free_bytes = static_cast<std::int64_t>(free_bytes)});
    return false;
  }

  /// The addresses show which pages the driver has taken.
  void count_pages(CUdeviceptr address, const Buffer& buffer, int sign) {
    Card& card = cards_[buffer.device];
    const CUdeviceptr last = (address + buffer.bytes - 1) / device_page_bytes;
    auto pages = static_cast<std::int64_t>(last - address / device_page_bytes);
    const int sharers = card.sharers[last] += sign;
    if (sharers == (sign > 0 ? 1 : 0)) ++pages;
    if (sharers == 0) card.sharers.erase(last);
    card.paged_bytes += sign * pages * device_page_bytes;
  }

  void add(Kind kind, CUdeviceptr address, const Buffer& buffer) {
    if (buffer.bytes == 0) return;
    buffers_[address] = buffer;
    if (buffer.is_paged) count_pages(address, buffer, 1);
    send(kind, buffer.device, address, buffer.bytes);
  }

  void add_paged(CUdeviceptr address, std::size_t bytes, CUcontext context) {
    add(Kind::allocate, address, {.bytes = bytes, .context = context, .is_paged = true});
  }

  void add_pooled(CUdeviceptr address, std::size_t bytes, CUmemoryPool pool) {
    const Buffer buffer{.bytes = bytes};
    cards_[buffer.device].pools.insert(pool);
    add(Kind::allocate, address, buffer);
  }

  /// Also of a buffer from before the first call, which the listener may have adopted.
  void release(CUdeviceptr address) {
    if (address == 0) return;
    const auto found = buffers_.extract(address);
    const Buffer buffer = found ? found.mapped() : Buffer{};
    if (buffer.is_paged) count_pages(address, buffer, -1);
    send(Kind::free, buffer.device, address, buffer.bytes);
  }

  void create(CUmemGenericAllocationHandle handle, const Pages& pages) {
    handles_[handle] = std::make_shared<Pages>(pages);
    cards_[pages.device].paged_bytes += static_cast<std::int64_t>(pages.bytes);
    send({.device = pages.device});
  }

  void drop(std::shared_ptr<Pages> pages) {  // NOLINT(performance-unnecessary-value-param)
    if (pages.use_count() > 1) return;
    cards_[pages->device].paged_bytes -= static_cast<std::int64_t>(pages->bytes);
    send({.device = pages->device});
  }

  void map(const cuMemMap_params& call) {
    const auto found = handles_.find(call.handle);
    if (found == handles_.end()) return;
    Pages& pages = *(mappings_[call.ptr] = found->second);
    if (pages.announced != 0) return;
    pages.announced = call.ptr;
    send(Kind::allocate, pages.device, call.ptr, call.size);
  }

  void unmap(const cuMemUnmap_params& call) {
    for (auto each = mappings_.lower_bound(call.ptr);
         each != mappings_.end() && each->first < call.ptr + call.size;
         each = mappings_.erase(each)) {
      Pages& pages = *each->second;
      if (pages.announced == each->first)
        send(Kind::free, pages.device, std::exchange(pages.announced, 0), pages.bytes);
      drop(std::move(each->second));
    }
  }

  /// A failure is saved at once, and that refreshes the figures.
  std::recursive_mutex mutex_;
  virtual_gpu::MemoryListener listener_;
  std::map<CUdeviceptr, Buffer> buffers_;
  std::map<CUmemGenericAllocationHandle, std::shared_ptr<Pages>> handles_;
  std::map<CUdeviceptr, std::shared_ptr<Pages>> mappings_;
  std::map<int, Card> cards_;
};

/// Never destroyed: CUPTI may call until the process ends.
constinit std::atomic<Translator*> translator = nullptr;
CUpti_SubscriberHandle subscriber = nullptr;

// NOLINTNEXTLINE(bugprone-exception-escape): only if the host has no memory left
void CUPTIAPI on_call(void*, CUpti_CallbackDomain domain, CUpti_CallbackId id,
                      const void* data) noexcept {
  if (domain == CUPTI_CB_DOMAIN_RESOURCE)
    return translator.load()->end_context(static_cast<const CUpti_ResourceData*>(data)->context);
  const auto& call = *static_cast<const CUpti_CallbackData*>(data);
  if (call.callbackSite == CUPTI_API_ENTER)
    return translator.load()->before(id, call.functionParams);
  translator.load()->after(id, call);
}

/// One that the program has, or else the driver's own major version or the one before.
void* open_cupti() {
  if (dlsym(RTLD_DEFAULT, "cuptiSubscribe") != nullptr) return dlopen(nullptr, RTLD_LAZY);
  int version = 0;
  DRIVER_DOES(cuDriverGetVersion, &version);
  const char* home = std::getenv("CUDA_HOME");
  const std::string toolkit = home != nullptr ? home : "/usr/local/cuda";
  for (const int major : {version / 1000, version / 1000 - 1}) {
    for (const std::string& folder :
         {std::string(), toolkit + "/lib64/", toolkit + "/extras/CUPTI/lib64/"}) {
      const std::string path = fmt::format("{}libcupti.so.{}", folder, major);
      if (void* library = dlopen(path.c_str(), RTLD_LAZY)) return library;
    }
  }
  throw InputError(fmt::format(
      "a real card is watched through CUPTI, and there is no libcupti.so.{}; it comes with the "
      "CUDA toolkit and with pip's nvidia-cuda-cupti, so put its folder on LD_LIBRARY_PATH",
      version / 1000));
}

#define CUPTI_CALL(name) reinterpret_cast<decltype(&(name))>(dlsym(cupti, #name))
void* cupti = nullptr;

}  // namespace

void listen_to_cupti(virtual_gpu::MemoryListener listener) {
  cupti = open_cupti();
  CUptiResult result = CUPTI_CALL(cuptiSubscribe)(&subscriber, &on_call, nullptr);
  if (result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED)
    throw InputError("a real card is watched through CUPTI, and another tool has that");
  const auto enable = [&](CUpti_CallbackDomain domain, CUpti_CallbackId id) {
    if (result == CUPTI_SUCCESS)
      result = CUPTI_CALL(cuptiEnableCallback)(1, subscriber, domain, id);
  };
  translator = new Translator(listener);
  for (const CUpti_CallbackId id : watched_calls) enable(CUPTI_CB_DOMAIN_DRIVER_API, id);
  enable(CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING);
  if (result == CUPTI_SUCCESS) return;
  leave_cupti();
  throw InputError(fmt::format("CUPTI did not start (its error {})", static_cast<int>(result)));
}

void leave_cupti() noexcept {
  if (subscriber != nullptr) CUPTI_CALL(cuptiUnsubscribe)(std::exchange(subscriber, nullptr));
}

void refresh_cupti_figures(int device) {
  if (Translator* running = translator) running->refresh(device);
}

}  // namespace memprof::capture

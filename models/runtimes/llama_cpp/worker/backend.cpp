#include "models/runtimes/llama_cpp/worker/backend.hpp"

#include <ggml-backend-impl.h>
#include <sys/mman.h>

#include <deque>

#include "models/runtimes/llama_cpp/worker/cuda_rules.hpp"

namespace memprof::llama_cpp {
namespace {

struct Device {
  std::string name;
  ggml_backend_device device;
  ggml_backend_buffer_type buffer_type;
};

std::vector<Card> all_cards;
std::vector<std::int64_t> allocated;
/// A deque, since ggml keeps their addresses.
std::deque<Device> devices;
ggml_backend_buffer_type pinned_type;
bool has_events = true;

const Card& card_of(ggml_backend_dev_t device) { return all_cards.at(place_of(device)); }

/// Address space alone. It is writable since llama.cpp fills a few of the host's tensors itself.
ggml_backend_buffer_t allocate(ggml_backend_buffer_type_t type, std::size_t size) {
  void* base = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                    MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (base == MAP_FAILED) return nullptr;
  allocated[place_of(type)] += static_cast<std::int64_t>(size);
  const ggml_backend_buffer_i functions{
      .free_buffer =
          [](ggml_backend_buffer_t buffer) {
            allocated[place_of(buffer->buft)] -= static_cast<std::int64_t>(buffer->size);
            munmap(buffer->context, buffer->size);
          },
      .get_base = [](ggml_backend_buffer_t buffer) { return buffer->context; },
      .memset_tensor = [](auto...) {},
      .set_tensor = [](auto...) {},
      .get_tensor = [](auto...) {},
      .clear = [](auto...) {}};
  return ggml_backend_buffer_init(type, functions, base, size);
}

ggml_backend_t start_backend(ggml_backend_dev_t device, const char*) {
  static ggml_guid guid = {'m', 'e', 'm', 'p', 'r', 'o', 'f'};
  return new ggml_backend{
      .guid = &guid,
      .iface = {.get_name = [](ggml_backend_t self) { return ggml_backend_dev_name(self->device); },
                .free = [](ggml_backend_t self) { delete self; },
                .graph_compute = [](auto...) { return GGML_STATUS_SUCCESS; },
                .graph_optimize =
                    [](ggml_backend_t self, auto* graph, auto* fusions) {
                      keep_fused_inputs(card_of(self->device), graph, *fusions);
                    }},
      .device = device};
}

void get_memory(ggml_backend_dev_t device, std::size_t* free, std::size_t* total) {
  *free = card_of(device).free_bytes;
  *total = card_of(device).total_bytes;
}

void get_properties(ggml_backend_dev_t device, ggml_backend_dev_props* properties) {
  *properties = {
      .name = ggml_backend_dev_name(device),
      .description = card_of(device).name.c_str(),
      .type = GGML_BACKEND_DEVICE_TYPE_GPU,
      .caps = {.async = true, .host_buffer = true, .events = has_events, .mmap_support = true}};
  get_memory(device, &properties->memory_free, &properties->memory_total);
}

bool supports(ggml_backend_dev_t device, const ggml_tensor* op) {
  const auto is_on_another_card = [&](const ggml_tensor* source) {
    if (source == nullptr || source->buffer == nullptr) return false;
    const std::size_t place = place_of(source->buffer->buft);
    return place != place_of(device) && place < all_cards.size();
  };
  return std::ranges::none_of(op->src, is_on_another_card) && has_kernel(card_of(device), *op);
}

constexpr ggml_backend_device_i device_functions{
    .get_name = [](ggml_backend_dev_t self) { return devices[place_of(self)].name.c_str(); },
    .get_description = [](ggml_backend_dev_t self) { return card_of(self).name.c_str(); },
    .get_memory = get_memory,
    .get_type = [](auto) { return GGML_BACKEND_DEVICE_TYPE_GPU; },
    .get_props = get_properties,
    .init_backend = start_backend,
    .get_buffer_type = [](ggml_backend_dev_t self) { return &devices[place_of(self)].buffer_type; },
    .get_host_buffer_type = [](auto) { return &pinned_type; },
    .supports_op = supports,
    .supports_buft = [](ggml_backend_dev_t self,
                        auto* type) { return place_of(type) == place_of(self); },
    .offload_op = [](auto, const ggml_tensor* op) { return is_worth_offloading(*op); }};

constexpr ggml_backend_buffer_type_i buffer_type_functions{
    .get_name = [](auto* self) { return ggml_backend_dev_name(self->device); },
    .alloc_buffer = allocate,
    .get_alignment = [](auto) { return cuda_alignment; },
    .get_alloc_size =
        [](auto* self, const ggml_tensor* tensor) {
          return allocation_bytes(card_of(self->device), *tensor);
        }};

ggml_backend_reg registry{
    .api_version = GGML_BACKEND_API_VERSION,
    .iface = {.get_name = [](auto) { return "CUDA"; },
              .get_device_count = [](auto) { return devices.size(); },
              .get_device = [](auto, std::size_t index) { return &devices[index].device; }}};

}  // namespace

void register_cards(std::vector<Card> cards) {
  // An installed llama.cpp may have back ends of its own.
  if (ggml_backend_reg_count() == 0) ggml_backend_load_all();
  for (std::size_t i = ggml_backend_reg_count(); i-- > 0;) {
    ggml_backend_reg_t other = ggml_backend_reg_get(i);
    if (other != ggml_backend_reg_by_name("CPU")) ggml_backend_unload(other);
  }
  all_cards = std::move(cards);
  allocated.resize(all_cards.size() + 1);
  while (devices.size() < all_cards.size()) {
    Device& added = devices.emplace_back(Device{.name = "CUDA" + std::to_string(devices.size())});
    added.device = {.iface = device_functions, .reg = &registry};
    added.buffer_type = {.iface = buffer_type_functions, .device = &added.device};
  }
  pinned_type = {.iface = ggml_backend_cpu_buffer_type()->iface, .device = &devices.at(0).device};
  pinned_type.iface.get_name = [](auto) { return "CUDA_Host"; };
  pinned_type.iface.alloc_buffer = allocate;
  ggml_backend_register(&registry);
}

const std::vector<Card>& cards() { return all_cards; }

std::size_t place_of(ggml_backend_dev_t device) {
  const auto found = std::ranges::find(devices, device, [](Device& one) { return &one.device; });
  return found - devices.begin();
}

std::size_t place_of(ggml_backend_buffer_type_t type) {
  return type == &pinned_type ? devices.size() : place_of(type->device);
}

void offer_events(bool is_offered) { has_events = is_offered; }

std::vector<std::int64_t> allocated_bytes() { return allocated; }

}  // namespace memprof::llama_cpp

// Makes a Phase of each NVTX range that a program under `memprof exec` pushes and pops.
#include <nvtx3/nvToolsExt.h>

#include <cctype>
#include <cwchar>
#include <set>

#include "base/regex.hpp"
#include "capture/slots.hpp"
#include "memprof/scope.hpp"

namespace memprof::capture {
namespace {

/// NVIDIA's libraries mark each of their own calls.
constexpr std::array library_domains = {"NCCL", "CCCL", "cuBLAS", "cuBLASLt", "cuDNN"};
/// Stands for each of those.
constinit char ignored_domain = 0;

struct Range {
  std::unique_ptr<Phase> phase;
  bool is_loading = false;
};

std::vector<Range>& open_ranges() {
  // Never destroyed: a program may pop a range from a static destructor.
  thread_local auto* const ranges = new std::vector<Range>;
  return *ranges;
}

/// So that "token 7" and "token 8" are one phase.
std::string without_numbers(std::string_view name) {
  std::string plain;
  while (!name.empty()) {
    const auto word = static_cast<std::size_t>(
        std::ranges::find_if(name, [](unsigned char c) { return std::isalnum(c) == 0; }) -
        name.begin());
    const std::string_view piece = name.substr(0, std::max<std::size_t>(word, 1));
    plain += piece.find_first_not_of("0123456789") == std::string_view::npos ? "*" : piece;
    name.remove_prefix(piece.size());
  }
  return plain.empty() ? "unnamed range" : plain;
}

/// Such a range repeats and keeps its memory, as a request that leaks does.
bool speaks_of_loading(const std::string& name) {
  static const auto* const words =
      new std::regex("(^|[^a-z])(load|upload|init|weight|layer|block)", std::regex::icase);
  return std::regex_search(name, *words);
}

std::string narrowed(const wchar_t* text) {
  return std::filesystem::path(text != nullptr ? text : L"").string();
}

int NVTX_API push(const char* name) {
  ThreadContext& context = thread_context();
  if (context.is_marking) return NVTX_NO_PUSH_POP_TRACKING;
  const bool has_only_ranges = context.phase == 0 || context.has_only_ranges;
  const std::string plain = without_numbers(name != nullptr ? name : "");
  const bool is_loading = context.phase == 0 && speaks_of_loading(plain);
  open_ranges().push_back({std::make_unique<Phase>(plain), is_loading});
  context.has_only_ranges = has_only_ranges;
  for (std::uint64_t bits = active_slots(); bits != 0; bits &= bits - 1)
    record(std::countr_zero(bits), [](Recorder& recorder) { recorder.note_range(); });
  return static_cast<int>(open_ranges().size()) - 1;
}

int NVTX_API pop() {
  if (thread_context().is_marking || open_ranges().empty()) return NVTX_NO_PUSH_POP_TRACKING;
  thread_context().is_loading = open_ranges().back().is_loading;
  open_ranges().pop_back();
  thread_context().is_loading = false;
  return static_cast<int>(open_ranges().size());
}

int NVTX_API push_wide(const wchar_t* name) { return push(narrowed(name).c_str()); }

int NVTX_API push_event(const nvtxEventAttributes_t* event) {
  switch (event->messageType) {
    case NVTX_MESSAGE_TYPE_ASCII:
      return push(event->message.ascii);
    case NVTX_MESSAGE_TYPE_UNICODE:
      return push_wide(event->message.unicode);
    case NVTX_MESSAGE_TYPE_REGISTERED:
      return push(reinterpret_cast<const char*>(event->message.registered));
    default:
      return push("");
  }
}

int NVTX_API push_in(void* domain, const nvtxEventAttributes_t* event) {
  return domain != &ignored_domain ? push_event(event) : NVTX_NO_PUSH_POP_TRACKING;
}

int NVTX_API pop_in(void* domain) {
  return domain != &ignored_domain ? pop() : NVTX_NO_PUSH_POP_TRACKING;
}

/// A string's handle is a copy that lasts.
const void* NVTX_API register_string(void* /*domain*/, const char* text) {
  static std::mutex mutex;
  static auto* const strings = new std::set<std::string>;
  const std::scoped_lock lock(mutex);
  return strings->emplace(text != nullptr ? text : "").first->c_str();
}

const void* NVTX_API register_wide_string(void* domain, const wchar_t* text) {
  return register_string(domain, narrowed(text).c_str());
}

const void* NVTX_API create_domain(const char* name) {
  const bool is_ignored = std::ranges::count(library_domains, std::string_view(name)) > 0;
  return is_ignored ? &ignored_domain : register_string(nullptr, name);
}

}  // namespace

extern "C" MEMPROF_API int memprof_take_nvtx(NvtxGetExportTableFunc_t find_table) {
  const auto* tables =
      static_cast<const NvtxExportTableCallbacks*>(find_table(NVTX_ETID_CALLBACKS));
  const auto set = [&](NvtxCallbackModule module, unsigned id, auto* function) {
    NvtxFunctionTable table = nullptr;
    unsigned size = 0;
    if (tables->GetModuleFunctionTable(module, &table, &size) != 0 && id <= size)
      *table[id] = reinterpret_cast<NvtxFunctionPointer>(function);
  };
  set(NVTX_CB_MODULE_CORE, NVTX_CBID_CORE_RangePushA, &push);
  set(NVTX_CB_MODULE_CORE, NVTX_CBID_CORE_RangePushW, &push_wide);
  set(NVTX_CB_MODULE_CORE, NVTX_CBID_CORE_RangePushEx, &push_event);
  set(NVTX_CB_MODULE_CORE, NVTX_CBID_CORE_RangePop, &pop);
  set(NVTX_CB_MODULE_CORE2, NVTX_CBID_CORE2_DomainRangePushEx, &push_in);
  set(NVTX_CB_MODULE_CORE2, NVTX_CBID_CORE2_DomainRangePop, &pop_in);
  set(NVTX_CB_MODULE_CORE2, NVTX_CBID_CORE2_DomainRegisterStringA, &register_string);
  set(NVTX_CB_MODULE_CORE2, NVTX_CBID_CORE2_DomainRegisterStringW, &register_wide_string);
  set(NVTX_CB_MODULE_CORE2, NVTX_CBID_CORE2_DomainCreateA, &create_domain);
  return 1;
}

}  // namespace memprof::capture

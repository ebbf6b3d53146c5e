// A binary may be loaded before this library's constructors have run, so nothing here needs them.
#include "virtual_gpu/redirect.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <span>
#include <string_view>
#include <vector>

namespace memprof::virtual_gpu {
namespace {

constexpr std::array stood_in_libraries = {"libcudart", "libcublas", "libcudnn.", "libnccl."};
constexpr std::array stood_in_prefixes = {"cuda", "__cuda", "cublas", "cudnn", "nccl"};
/// The endings of the functions that use a default stream for each thread.
constexpr std::array per_thread_suffixes = {"_ptsz", "_ptds"};
/// Every CUDA runtime imports these, and little else does. It saves reading other binaries' files.
constexpr std::array runtime_imports = {"dlmopen", "mkfifo"};

/// movabs r11, target; jmp r11
struct [[gnu::packed]] Jump {
  std::array<std::uint8_t, 2> load = {0x49, 0xBB};
  void* target = nullptr;
  std::array<std::uint8_t, 3> jump = {0x41, 0xFF, 0xE3};
};
/// A shorter function at such an address is followed by padding.
constexpr std::size_t function_alignment = 16;

constinit std::atomic<int> static_major = 0;

struct Binary {
  std::uintptr_t base = 0;
  const char* path = nullptr;
  const Elf64_Dyn* dynamic = nullptr;
};

Binary binary_at(const void* address) {
  std::pair search(reinterpret_cast<std::uintptr_t>(address), Binary{});
  dl_iterate_phdr(
      [](dl_phdr_info* module, std::size_t, void* data) {
        auto& [wanted, found] = *static_cast<decltype(search)*>(data);
        Binary binary{.base = module->dlpi_addr,
                      .path = module->dlpi_name[0] != 0 ? module->dlpi_name : "/proc/self/exe"};
        bool has_it = false;
        for (const Elf64_Phdr& segment : std::span(module->dlpi_phdr, module->dlpi_phnum)) {
          const std::uintptr_t start = binary.base + segment.p_vaddr;
          if (segment.p_type == PT_DYNAMIC) binary.dynamic = reinterpret_cast<Elf64_Dyn*>(start);
          if (segment.p_type == PT_LOAD && wanted - start < segment.p_memsz) has_it = true;
        }
        if (has_it) found = binary;
        return has_it ? 1 : 0;
      },
      &search);
  return search.second;
}

bool may_hold_runtime(const Binary& binary) {
  const char* names = nullptr;
  std::size_t size = 0;
  for (const Elf64_Dyn* entry = binary.dynamic; entry != nullptr && entry->d_tag != DT_NULL;
       ++entry) {
    if (entry->d_tag == DT_STRTAB) names = reinterpret_cast<const char*>(entry->d_un.d_ptr);
    if (entry->d_tag == DT_STRSZ) size = entry->d_un.d_val;
  }
  return std::ranges::all_of(runtime_imports, [&](const char* name) {
    return names != nullptr && memmem(names, size, name, std::strlen(name) + 1) != nullptr;
  });
}

struct Function {
  std::string name;
  std::uintptr_t address = 0;
  std::size_t bytes = 0;
};

/// `file` is as the linker wrote it, but its sections are checked: the loader never reads them.
std::vector<Function> functions_in(std::string_view file, unsigned table_kind) {
  const auto items = [&]<class Item>(Item, std::size_t offset, std::size_t bytes) {
    const bool is_inside = offset <= file.size() && bytes <= file.size() - offset;
    return is_inside ? std::span(reinterpret_cast<const Item*>(&file[offset]), bytes / sizeof(Item))
                     : std::span<const Item>();
  };
  std::vector<Function> functions;
  const auto* header = reinterpret_cast<const Elf64_Ehdr*>(file.data());
  const auto sections = items(Elf64_Shdr{}, header->e_shoff, header->e_shnum * sizeof(Elf64_Shdr));
  for (const Elf64_Shdr& table : sections) {
    if (table.sh_type != table_kind || table.sh_link >= sections.size()) continue;
    const auto names =
        items(char{}, sections[table.sh_link].sh_offset, sections[table.sh_link].sh_size);
    for (const Elf64_Sym& symbol : items(Elf64_Sym{}, table.sh_offset, table.sh_size)) {
      if (ELF64_ST_TYPE(symbol.st_info) != STT_FUNC || symbol.st_shndx == SHN_UNDEF ||
          symbol.st_name >= names.size())
        continue;
      const char* start = &names[symbol.st_name];
      const std::string_view name(start, strnlen(start, names.size() - symbol.st_name));
      if (std::ranges::any_of(stood_in_prefixes, [&](auto text) { return name.starts_with(text); }))
        functions.push_back({std::string(name), symbol.st_value, symbol.st_size});
    }
  }
  return functions;
}

/// Those that CUDA's libraries might have, at their addresses in this process.
std::vector<Function> functions_of(const Binary& binary, unsigned table_kind) {
  const int file = open(binary.path, O_RDONLY | O_CLOEXEC);
  if (file < 0) return {};
  struct stat facts{};
  const std::size_t size = fstat(file, &facts) == 0 ? facts.st_size : 0;
  void* bytes = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0);
  close(file);
  if (bytes == MAP_FAILED) return {};
  std::vector<Function> functions = functions_in({static_cast<char*>(bytes), size}, table_kind);
  munmap(bytes, size);
  for (Function& function : functions) function.address += binary.base;
  return functions;
}

void* stand_in_for(std::string name) {
  for (const std::string_view suffix : per_thread_suffixes) {
    if (name.ends_with(suffix)) name.resize(name.size() - suffix.size());
  }
  void* found = dlsym(RTLD_DEFAULT, name.c_str());
  const Binary own = binary_at(reinterpret_cast<void*>(&static_runtime_major));
  return found != nullptr && binary_at(found).dynamic == own.dynamic ? found : nullptr;
}

/// A call that stays as it was reaches the real runtime, which is then refused by name.
void redirect(const Function& function) {
  const bool has_room =
      function.bytes >= sizeof(Jump) || function.address % function_alignment == 0;
  const Jump jump{.target = has_room ? stand_in_for(function.name) : nullptr};
  if (jump.target == nullptr) return;
  const std::size_t offset = function.address % getpagesize();
  void* page = reinterpret_cast<void*>(function.address - offset);
  if (mprotect(page, offset + sizeof jump, PROT_READ | PROT_WRITE) != 0) return;
  std::memcpy(reinterpret_cast<void*>(function.address), &jump, sizeof jump);
  mprotect(page, offset + sizeof jump, PROT_READ | PROT_EXEC);
}

/// 0 for CUDA 11 and before, whose structures differ, and for a binary with no runtime.
int major_of(const std::vector<Function>& functions) {
  const auto has = [&](const char* name) {
    return std::ranges::find(functions, name, &Function::name) != functions.end();
  };
  if (has("cudaGetDeviceProperties_v2")) return 12;
  return has("cudaLibraryLoadData") ? 13 : 0;
}

void redirect_calls_of(const Binary& binary) {
  const std::string_view path = binary.path;
  const std::string_view name = path.substr(path.rfind('/') + 1);
  std::vector<Function> functions;
  if (std::ranges::any_of(stood_in_libraries, [&](auto text) { return name.starts_with(text); })) {
    functions = functions_of(binary, SHT_DYNSYM);
  } else if (may_hold_runtime(binary)) {
    functions = functions_of(binary, SHT_SYMTAB);
    const int major = major_of(functions);
    if (major == 0) return;
    static_major = major;
  }
  std::ranges::for_each(functions, redirect);
  // A failed lookup must not be taken for the program's own.
  if (!functions.empty()) dlerror();
}

}  // namespace

int static_runtime_major() { return static_major; }

std::string static_call_at(const void* address) {
  const Binary binary = binary_at(address);
  if (!may_hold_runtime(binary)) return "";
  for (const Function& function : functions_of(binary, SHT_SYMTAB)) {
    if (reinterpret_cast<std::uintptr_t>(address) - function.address < function.bytes)
      return function.name;
  }
  return "";
}

// Each binary calls gprof's hook, where there is one, before its own constructors.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" void __gmon_start__() {
  const Binary binary = binary_at(__builtin_return_address(0));
  if (binary.path != nullptr) redirect_calls_of(binary);
}

}  // namespace memprof::virtual_gpu

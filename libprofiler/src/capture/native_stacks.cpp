#include "capture/native_stacks.hpp"

#include <cxxabi.h>
#include <dlfcn.h>
#include <dwarf.h>
#include <elfutils/libdwfl.h>
#include <execinfo.h>
#include <pthread.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <ranges>
#include <string_view>

#include "base/text.hpp"
#include "recording/frames.hpp"

namespace memprof::capture {
namespace {

constexpr int deepest_stack = 192;

/// libunwind remembers each frame's layout, which makes it many times as quick as the C library's
/// function of the same form. It is not linked, or it could take over the program's exceptions.
auto find_unwinder() {
  void* library = dlopen("libunwind.so.8", RTLD_NOW | RTLD_LOCAL);
  void* function = library != nullptr ? dlsym(library, "unw_backtrace") : nullptr;
  return function != nullptr ? reinterpret_cast<int (*)(void**, int)>(function) : &backtrace;
}

/// Autograd's threads work for the first one, which waits, so they count as that one.
ThreadId number_thread() {
  static constinit std::atomic<unsigned> count = 0;
  std::array<char, 16> name{};
  pthread_getname_np(pthread_self(), name.data(), name.size());
  if (std::string_view(name.data()).starts_with("pt_autograd")) return first_thread;
  return first_thread + count++ % std::numeric_limits<ThreadId>::max();
}

std::string text_or_empty(const char* text) { return text != nullptr ? text : ""; }

std::string demangled(const std::string& name) {
  // A C function's name could be read as that of a type.
  if (!name.starts_with("_Z")) return name;
  const std::unique_ptr<char, decltype(&std::free)> plain(
      abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr), &std::free);
  return plain ? plain.get() : name;
}

std::string function_of(Dwarf_Die& scope) {
  Dwarf_Attribute attribute;
  const char* mangled =
      dwarf_formstring(dwarf_attr_integrate(&scope, DW_AT_linkage_name, &attribute));
  return mangled != nullptr ? demangled(mangled) : text_or_empty(dwarf_diename(&scope));
}

std::int64_t number_of(Dwarf_Die& scope, unsigned name) {
  Dwarf_Attribute attribute;
  Dwarf_Word value = 0;
  dwarf_formudata(dwarf_attr(&scope, name, &attribute), &value);
  return static_cast<std::int64_t>(value);
}

/// Adds the inlined calls around `address` under `scope`, outermost first. False if it is not
/// there.
bool find_inlined(Dwarf_Die& scope, Dwarf_Addr address, std::vector<Dwarf_Die>& calls) {
  Dwarf_Die child;
  for (int end = dwarf_child(&scope, &child); end == 0; end = dwarf_siblingof(&child, &child)) {
    const bool has_it = dwarf_haspc(&child, address) == 1;
    const int tag = dwarf_tag(&child);
    if (has_it && tag == DW_TAG_inlined_subroutine) calls.push_back(child);
    // A lambda's code lies outside that of the function which declares it.
    const bool may_hide_it = tag == DW_TAG_namespace || tag == DW_TAG_subprogram ||
                             tag == DW_TAG_structure_type || tag == DW_TAG_class_type ||
                             tag == DW_TAG_lexical_block;
    if (((has_it || may_hide_it) && find_inlined(child, address, calls)) || has_it) return true;
  }
  return false;
}

}  // namespace

NativeStacks::NativeStacks() : unwind_(find_unwinder()) {}

void NativeStacks::add_caller(Origin& origin) {
  thread_local const ThreadId thread = number_thread();
  origin.thread = thread;
  origin.stack = take();
}

StackId NativeStacks::take() {
  std::array<void*, deepest_stack> addresses;
  const int depth = python_stack != nullptr ? 0 : unwind_(addresses.data(), deepest_stack);
  const std::string_view python = python_stack != nullptr ? python_stack : "";
  const std::string_view native(reinterpret_cast<const char*>(addresses.data()),
                                depth * sizeof(void*));
  const std::size_t hash = std::hash<std::string_view>()(depth > 0 ? native : python);
  if (const auto known = by_hash_.find(hash); known != by_hash_.end()) return known->second;
  if (stacks_.size() >= most_stacks) return 0;
  stacks_.push_back(
      {std::vector(addresses.begin(), addresses.begin() + depth), std::string(python)});
  return by_hash_[hash] = stacks_.size() - 1;
}

class Symbols::Reader {
 public:
  Reader() = default;
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;
  ~Reader() { dwfl_end(session_); }

  std::vector<Frame> frames(Dwarf_Addr address) {
    Dwfl_Module* binary = binary_at(address);
    if (binary == nullptr) return {};
    std::vector<Frame> found = {
        {.file = text_or_empty(dwfl_module_info(binary, nullptr, nullptr, nullptr, nullptr, nullptr,
                                                nullptr, nullptr)),
         .function = demangled(text_or_empty(dwfl_module_addrname(binary, address)))}};
    const std::string name = std::filesystem::path(found[0].file).filename();
    if (name.starts_with("python") || name.starts_with("libpython")) return {};
    add_lines(binary, address, found);
    std::vector<Frame> frames;
    for (const Frame& frame : found) {
      if (auto worded = native_frame(frame, project_)) frames.push_back(std::move(*worded));
    }
    return frames;
  }

  std::optional<Frame> frame_in_python(const std::string& line) const {
    const std::vector<std::string> fields = split_at(line, '\t');
    if (fields.size() != 3) return std::nullopt;
    return python_frame({.file = fields[2],
                         .line = std::strtoll(fields[0].c_str(), nullptr, 10),
                         .function = fields[1]},
                        project_);
  }

 private:
  Dwfl_Module* binary_at(Dwarf_Addr address) {
    if (Dwfl_Module* binary = dwfl_addrmodule(session_, address)) return binary;
    // It is the first, or was loaded since.
    dwfl_report_begin(session_);
    dwfl_linux_proc_report(session_, getpid());
    dwfl_report_end(session_, nullptr, nullptr);
    return dwfl_addrmodule(session_, address);
  }

  /// Gives the one frame of `frames` its line, and adds the calls that were inlined into it.
  static void add_lines(Dwfl_Module* binary, Dwarf_Addr address, std::vector<Frame>& frames) {
    // Clang writes no table of address ranges, so each unit is asked.
    Dwarf_Addr bias = 0;
    Dwarf_Die* unit = dwfl_module_nextcu(binary, nullptr, &bias);
    while (unit != nullptr && dwarf_haspc(unit, address - bias) != 1)
      unit = dwfl_module_nextcu(binary, unit, &bias);
    Dwarf_Line* line = unit != nullptr ? dwarf_getsrc_die(unit, address - bias) : nullptr;
    Dwarf_Files* files = nullptr;
    if (line == nullptr || dwarf_getsrcfiles(unit, &files, nullptr) != 0) return;
    Dwarf_Attribute attribute;
    const std::filesystem::path built_in =
        text_or_empty(dwarf_formstring(dwarf_attr(unit, DW_AT_comp_dir, &attribute)));

    std::vector<Dwarf_Die> calls;
    find_inlined(*unit, address - bias, calls);
    for (Dwarf_Die& call : calls) {
      frames.back().file =
          built_in /
          text_or_empty(dwarf_filesrc(files, number_of(call, DW_AT_call_file), nullptr, nullptr));
      frames.back().line = number_of(call, DW_AT_call_line);
      frames.push_back({.function = function_of(call)});
    }
    int number = 0;
    dwarf_lineno(line, &number);
    frames.back().file = built_in / text_or_empty(dwarf_linesrc(line, nullptr, nullptr));
    frames.back().line = number;
  }

  /// It looks for separate debug files on this machine alone, and never asks a debuginfod server.
  static constexpr Dwfl_Callbacks callbacks = {.find_elf = dwfl_linux_proc_find_elf,
                                               .find_debuginfo = dwfl_build_id_find_debuginfo};
  Dwfl* session_ = dwfl_begin(&callbacks);
  std::filesystem::path project_ = project_folder();
};

Symbols::Symbols() : reader_(std::make_unique<Reader>()) {}

Symbols::~Symbols() = default;

std::vector<Frame> Symbols::frames(const Stack& stack) {
  const std::scoped_lock lock(mutex_);
  std::vector<Frame> frames;
  for (const std::string& line : split_at(stack.python, '\n')) {
    const auto [known, is_new] = known_in_python_.try_emplace(line);
    if (is_new) known->second = reader_->frame_in_python(line);
    if (const std::optional<Frame>& frame = known->second) frames.push_back(*frame);
  }
  for (void* address : stack.addresses | std::views::reverse) {
    const auto [known, is_new] = known_.try_emplace(address);
    // A return address is that of the instruction after the call.
    if (is_new) known->second = reader_->frames(reinterpret_cast<Dwarf_Addr>(address) - 1);
    frames.insert(frames.end(), known->second.begin(), known->second.end());
  }
  return frames;
}

}  // namespace memprof::capture

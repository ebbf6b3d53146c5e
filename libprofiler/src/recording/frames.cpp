#include "recording/frames.hpp"

#include <algorithm>
#include <array>

#include "base/files.hpp"
#include "base/regex.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "memprof/error.hpp"
#include "profile/runs.hpp"

namespace memprof {
namespace {

namespace fs = std::filesystem;

constexpr int longest_source_text = 160;

constexpr std::int64_t largest_source_bytes = 16 * mib;

/// What follows one of these in a path is a library's file, even inside the project.
constexpr std::array installed_folders = {"-packages/",   "/include/c++/", "/libtorch/include/",
                                          "/lib/python3", "/.cache/",      "/torchinductor_"};
/// And these, outside it.
constexpr std::array system_folders = {"/torch/",   "/pytorch/", "/include/", "/usr/lib",
                                       "/lib/x86_", "/lib64/",   "/bin/",     "/sysdeps/"};
/// What Python calls code that was typed, and is in no file.
constexpr std::array typed_sources = {"<string>", "<stdin>", "<ipython-input", "<python-input"};
constexpr std::array library_prefixes = {"at::", "c10::", "torch::", "std::", "__", "c10d::"};
/// The dispatcher, the allocator, ourselves, and what starts a thread.
constexpr std::array plumbing_prefixes = {"c10::",
                                          "memprof::",
                                          "std::",
                                          "at::detail::",
                                          "at::wrapper",
                                          "torch::unwind",
                                          "_start",
                                          "libcudart_static_",
                                          "memprof_",
                                          "__",
                                          "start_thread",
                                          "clone",
                                          "execute_native_thread",
                                          "torch::CapturedTraceback",
                                          "torch::cuda::gather",
                                          "torch::autograd::VariableType",
                                          "torch::ADInplaceOrView",
                                          "at::_ops::empty",
                                          "at::native::empty",
                                          "at::empty"};

bool starts_with_any(const std::string& name, const auto& prefixes) {
  return std::ranges::any_of(prefixes, [&](const char* start) { return name.starts_with(start); });
}

/// The length of the string literal that `text` starts with, or all of it if that is not closed.
std::size_t literal_length(std::string_view text) {
  const std::string triple(3, text[0]);
  const std::string_view quote = text.substr(0, text.starts_with(triple) ? triple.size() : 1);
  for (std::size_t at = quote.size(); at < text.size(); at += text[at] == '\\' ? 2 : 1) {
    if (text.substr(at).starts_with(quote)) return at + quote.size();
  }
  return text.size();
}

/// A profile is committed and shared, and any string or comment may hold a key or a private path.
/// Only the names of devices, and subscripts, are kept.
std::string without_strings(std::string_view line, std::string_view comment_start) {
  static const std::regex device(R"(["'](cuda(:\d+)?|cpu|meta|auto|pt)?["'])");
  static const std::regex subscript(R"(\[["'][a-z_]+["']\])");
  constexpr std::size_t longest_kept = 24;
  std::string text;
  while (!line.empty() && !line.starts_with(comment_start) && !line.starts_with("/*")) {
    // C++ groups digits with an apostrophe.
    const bool is_literal =
        line[0] == '"' || (line[0] == '\'' && (text.empty() || std::isdigit(text.back()) == 0));
    const std::string piece(line.substr(0, is_literal ? literal_length(line) : 1));
    line.remove_prefix(piece.size());
    const bool is_subscript = text.size() > 1 && std::isalnum(text[text.size() - 2]) != 0 &&
                              !line.empty() && piece.size() < longest_kept && is_literal &&
                              std::regex_match(text.back() + piece + line[0], subscript);
    const bool is_kept = !is_literal || is_subscript ||
                         (piece.size() < longest_kept && std::regex_match(piece, device));
    text += is_kept ? piece : "\"...\"";
  }
  return std::string(trimmed(text));
}

std::string source_line(const fs::path& file, std::int64_t line) {
  if (line < 1 || !is_file(file)) return "";
  try {
    const std::vector<std::string> lines = split_at(read_text(file, largest_source_bytes), '\n');
    if (line > std::ssize(lines)) return "";
    std::string text = without_strings(
        lines[line - 1], file.extension() == ".py" || !file.has_extension() ? "#" : "//");
    std::ranges::replace(text, '\t', ' ');
    return std::string(first_characters(printable(text), longest_source_text));
  } catch (const InputError&) {
    return "";
  }
}

Frame placed(Frame frame, const fs::path& project, bool may_be_own) {
  std::ranges::replace(frame.file, '\\', '/');
  const fs::path whole = fs::path(frame.file).lexically_normal();
  const std::string path = whole.string();
  for (const std::string_view folder : installed_folders) {
    const std::size_t at = path.rfind(folder);
    if (at == std::string::npos) continue;
    // The rest of the path of a cache or of generated code differs from run to run.
    const bool is_stable = folder.ends_with("packages/") || folder.ends_with("include/");
    frame.file = is_stable ? path.substr(at + folder.size()) : whole.filename().string();
    return frame;
  }
  const fs::path relative = project.empty() ? fs::path() : whole.lexically_relative(project);
  const bool is_inside = !relative.empty() && *relative.begin() != ".." && project != "/";
  const auto is_in_path = [&](const char* folder) {
    return path.find(folder) != std::string::npos;
  };
  const bool is_generated = path.starts_with('<') && !starts_with_any(path, typed_sources);
  frame.own = may_be_own && !is_generated &&
              (is_inside || std::ranges::none_of(system_folders, is_in_path));
  frame.file = is_inside ? relative.string() : whole.filename().string();
  if (const std::size_t at = path.rfind("/torch/"); !frame.own && at != std::string::npos)
    frame.file = path.substr(at + 1);
  if (frame.own && !project.empty()) frame.text = source_line(whole, frame.line);
  return frame;
}

/// Without its result, its template arguments and its parameters.
std::string bare_name(std::string name) {
  constexpr std::string_view anonymous = "(anonymous namespace)::";
  for (std::size_t at = 0; (at = name.find(anonymous)) != std::string::npos;)
    name.erase(at, anonymous.size());
  std::string bare;
  int depth = 0;
  for (const char c : name) {
    depth += c == '<' || c == '(' || c == '[' ? 1 : 0;
    if (depth == 0) bare += c;
    depth -= depth > 0 && (c == '>' || c == ')' || c == ']') ? 1 : 0;
  }
  std::vector<std::string> words = split_at(bare, ' ');
  std::erase_if(words, [](const std::string& word) { return word.empty() || word == "const"; });
  return words.empty() ? "" : words.back();
}

}  // namespace

fs::path project_folder() {
  std::error_code error;
  fs::path working = fs::current_path(error);
  for (fs::path folder = working; folder.has_relative_path(); folder = folder.parent_path()) {
    if (fs::exists(folder / ".git", error)) return folder;
  }
  return working;
}

std::optional<Frame> python_frame(Frame frame, const fs::path& project) {
  if (frame.file.find("/memprof_hook/") != std::string::npos ||
      frame.file.ends_with("/memprof_server.py"))
    return std::nullopt;
  if (frame.file == module_file) return Frame{.file = frame.file, .function = frame.function};
  return placed(std::move(frame), project, true);
}

std::optional<Frame> native_frame(Frame frame, const fs::path& project) {
  std::string& name = frame.function = bare_name(frame.function);
  if (name.empty() || name == "??" || starts_with_any(name, plumbing_prefixes) ||
      name.ends_with("::redispatch"))
    return std::nullopt;
  static const std::regex operator_call(R"(^at::_ops::(\w+)::call$)");
  name = std::regex_replace(name, operator_call, "at::$1");
  const std::string binary = fs::path(frame.file).filename();
  const bool is_in_static_runtime = frame.line == 0 && name.starts_with("cuda");
  const bool is_library = starts_with_any(name, library_prefixes) || binary.starts_with("libcu") ||
                          binary.starts_with("libtorch") || binary.starts_with("libmemprof") ||
                          is_in_static_runtime;
  return placed(std::move(frame), project, !is_library);
}

}  // namespace memprof

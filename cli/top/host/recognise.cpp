#include "cli/top/host/recognise.hpp"

#include <algorithm>

#include "cli/top/formats/scan.hpp"

namespace memprof::top {
namespace {

struct Library {
  std::string_view file;
  const char* runtime;
  std::optional<Kind> kind;
};

/// The most telling first.
constexpr auto libraries = std::to_array<Library>({
    {"/libllama", "llama.cpp", Kind::llm},
    {"/vllm/", "vLLM", Kind::llm},
    {"/sgl_kernel/", "SGLang", Kind::llm},
    {"/libtensorrt_llm", "TensorRT-LLM", Kind::llm},
    {"/libggml", "ggml", Kind::ml},
    {"/libtorch", "PyTorch", Kind::ml},
    {"/jaxlib/", "JAX", Kind::ml},
    {"/libtensorflow", "TensorFlow", Kind::ml},
    {"onnxruntime", "ONNX Runtime", Kind::ml},
    {"/libnvinfer", "TensorRT", Kind::ml},
    {"/libnvidia-encode", "NVENC", Kind::video},
    {"/libnvcuvid", "NVDEC", Kind::video},
    {"/libcuda.", "CUDA", {}},
    {"/libamdhip64", "HIP", Kind::compute},
    {"/libsycl", "SYCL", Kind::compute},
    {"/libascendcl", "CANN", Kind::compute},
    {"/libvulkan", "Vulkan", {}},
    {"/libnvidia-glcore", "OpenGL", {}},
    {"/libnvidia-eglcore", "OpenGL", {}},
    {"/libGLX_mesa", "OpenGL", {}},
    {"/libEGL_mesa", "OpenGL", {}},
});

bool maps(const Words& files, std::string_view part) {
  return std::ranges::any_of(files, [&](const std::string& file) { return contains(file, part); });
}

const Library* library_of(const Words& files) {
  const auto* found =
      std::ranges::find_if(libraries, [&](const Library& at) { return maps(files, at.file); });
  return found == libraries.end() ? nullptr : found;
}

/// llama.cpp and vLLM both take _ for - in a flag.
bool is_flag(std::string_view word, std::initializer_list<std::string_view> names) {
  std::string flag(before(word, "="));
  std::ranges::replace(flag, '_', '-');
  return std::ranges::count(names, flag) > 0;
}

}  // namespace

std::string program_name(const Words& arguments) {
  if (arguments.empty()) return {};
  // A process that rewrites its title has its whole command line in the first argument.
  const std::string_view first = arguments[0];
  const std::string_view program = base_name(before(first, first.starts_with('/') ? " -" : " "));
  if (program.starts_with("python")) {
    for (std::size_t i = 1; i < arguments.size() && arguments[i] != "-c"; ++i) {
      if (arguments[i] == "-X" || arguments[i] == "-W") {
        ++i;
      } else if (!arguments[i].starts_with('-')) {
        return std::string(base_name(arguments[i]));
      }
    }
  }
  return std::string(program);
}

bool is_llama_server(const Words& arguments) {
  const std::string program = program_name(arguments);
  return program == "llama-server" || (program == "llama" && arguments.size() > 1 &&
                                       (arguments[1] == "serve" || arguments[1] == "server"));
}

Server server_of(const Words& arguments) {
  const std::string program = program_name(arguments);
  // LM Studio holds a model in its own copy of Node or of llama.cpp's server.
  if ((program == "node" || is_llama_server(arguments)) &&
      (contains(arguments[0], "lmstudio/") || contains(arguments[0], "lm-studio/"))) {
    return Server::lm_studio;
  }
  if (is_llama_server(arguments)) return Server::llama_cpp;
  if (program == "ollama" || program == "ollama_llama_server") return Server::ollama;
  if (program == "vllm" || program.starts_with("vllm.") || program.starts_with("VLLM::")) {
    return Server::vllm;
  }
  if (program == "sglang" || program == "sglang.launch_server" || program.starts_with("sglang::")) {
    return Server::sglang;
  }
  return Server::none;
}

Text server_name(Server server) {
  constexpr std::array names = {"", "llama.cpp", "Ollama", "vLLM", "SGLang", "LM Studio"};
  return server == Server::none ? Text() : Text(names[static_cast<std::size_t>(server)]);
}

Text runtime_of(const Words& arguments, const Words& mapped_files) {
  if (Text server = server_name(server_of(arguments))) return server;
  const Library* library = library_of(mapped_files);
  return library != nullptr ? Text(library->runtime) : Text();
}

Words libraries_of(const Words& mapped_files) {
  Words names;
  for (const Library& library : libraries) {
    if (maps(mapped_files, library.file) && std::ranges::count(names, library.runtime) == 0)
      names.emplace_back(library.runtime);
  }
  return names;
}

std::optional<Kind> kind_of(const Words& arguments, const Words& mapped_files) {
  if (server_of(arguments) != Server::none || std::ranges::any_of(mapped_files, is_model_file)) {
    return Kind::llm;
  }
  const Library* library = library_of(mapped_files);
  return library != nullptr ? library->kind : std::nullopt;
}

bool maps_driver(const Words& mapped_files) {
  constexpr std::array parts = {"/dev/nvidia", "/libcuda.", "/libnvidia-", "/dev/davinci",
                                "/libascend"};
  return std::ranges::any_of(parts, [&](const char* part) { return maps(mapped_files, part); });
}

bool is_model_file(const std::string& mapped_file) {
  return before(mapped_file, " (deleted)").ends_with(".gguf") ||
         contains(mapped_file, "/blobs/sha256-");
}

Text flag_value(const Words& arguments, std::initializer_list<std::string_view> names) {
  Text value;
  for (std::size_t i = 1; i < arguments.size(); ++i) {
    if (!is_flag(arguments[i], names)) continue;
    if (contains(arguments[i], "=")) {
      value = after(arguments[i], "=");
    } else if (i + 1 < arguments.size()) {
      value = arguments[++i];
    }
  }
  return value;
}

bool has_flag(const Words& arguments, std::initializer_list<std::string_view> names) {
  return std::ranges::any_of(arguments,
                             [&](const std::string& word) { return is_flag(word, names); });
}

}  // namespace memprof::top

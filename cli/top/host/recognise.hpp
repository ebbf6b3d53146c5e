// What a process is, going by its command line and the files that it has mapped.
#pragma once

#include <string>
#include <vector>

#include "cli/top/snapshot.hpp"

namespace memprof::top {

using Words = std::vector<std::string>;

enum class Server : std::uint8_t { none, llama_cpp, ollama, vllm, sglang, lm_studio };

/// From the program that it runs, never from a mere argument.
Server server_of(const Words& arguments);
Text server_name(Server server);
/// Whether the program is llama.cpp's server, on its own or under Ollama or LM Studio.
bool is_llama_server(const Words& arguments);
/// vLLM and SGLang, which serve a Hugging Face model from Python workers.
inline bool is_python_server(Server server) {
  return server == Server::vllm || server == Server::sglang;
}

/// The script or module of an interpreter; otherwise the program.
std::string program_name(const Words& arguments);

/// A mapped library shows which runtime is loaded, not that it is at work.
Text runtime_of(const Words& arguments, const Words& mapped_files);
/// Every library that memprof knows among them, the most telling first.
Words libraries_of(const Words& mapped_files);
/// Unset when neither tells.
std::optional<Kind> kind_of(const Words& arguments, const Words& mapped_files);

/// NVIDIA's or Ascend's, the two that may list pids from outside a container.
bool maps_driver(const Words& mapped_files);
/// A GGUF, or one of Ollama's blobs.
bool is_model_file(const std::string& mapped_file);

/// The last value given for any of `names`, as "--flag value" or "--flag=value".
Text flag_value(const Words& arguments, std::initializer_list<std::string_view> names);
bool has_flag(const Words& arguments, std::initializer_list<std::string_view> names);

}  // namespace memprof::top

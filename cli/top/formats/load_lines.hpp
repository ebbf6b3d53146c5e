// The lines of each engine's log that LoadLog reads.
#pragma once

#include <array>
#include <string_view>

#include "cli/top/snapshot.hpp"

namespace memprof::top {

/// A server begins to load a model, so what the log said before is of an earlier one.
struct StartLine {
  std::string_view marker;
  /// The text on either side of the model's name. The line must have the first, if there is one.
  std::string_view before_name;
  std::string_view after_name;
  /// Whether the model is a GGUF, and not a folder or a hub id.
  bool gguf = false;
};

inline constexpr auto start_lines = std::to_array<StartLine>({
    // llama.cpp's server. With -hf, the name is a repository's.
    {"load_model: ", "load_model: loading model '", "'", true},
    // Ollama, which also starts runners with no model, to look for GPUs.
    {"msg=\"starting ", " --model ", " --", true},
    // vLLM.
    {" LLM engine (v", "config: model='", "'"},
    {"Starting to load model ", "Starting to load model ", "..."},
    {"Loading model from scratch"},
    // SGLang.
    {"server_args=ServerArgs(", "model_path='", "'"},
    {"server_args={", "'model_path': '", "'"},
});

/// What a size means when one for the same bucket and device has been printed before.
enum class Repeat : std::uint8_t { replaces, adds };

/// llama.cpp's "FUNCTION: DEVICE ... size = 12.50 MiB". The first row that fits counts.
struct BufferLine {
  std::string_view marker;
  Bucket bucket;
  Repeat repeat;
};

inline constexpr auto buffer_lines = std::to_array<BufferLine>({
    {" model buffer size", Bucket::weights, Repeat::adds},
    {" LoRA buffer size", Bucket::weights, Repeat::adds},
    {" MoE cache size", Bucket::weights, Repeat::adds},
    {" KV buffer size", Bucket::kv_cache, Repeat::adds},
    {" RS buffer size", Bucket::kv_cache, Repeat::adds},
    {" state buffer size", Bucket::kv_cache, Repeat::adds},
    {" rotation buffer size", Bucket::kv_cache, Repeat::adds},
    // A projector's compute buffers are its own; the context's are printed whenever they change.
    {"mtmd_context:", Bucket::compute, Repeat::adds},
    {"_compute_meta:", Bucket::compute, Repeat::adds},
    {" compute buffer size", Bucket::compute, Repeat::replaces},
    {" output buffer size", Bucket::compute, Repeat::replaces},
    {" input buffer size", Bucket::compute, Repeat::replaces},
    {" h_nextn buffer size", Bucket::compute, Repeat::replaces},
    // Older builds.
    {"load_tensors:", Bucket::weights, Repeat::adds},
});

/// The other engines' sizes. Every row that fits counts, since a line may give two buckets.
struct SizeLine {
  std::string_view marker;
  /// Each size in the line follows this.
  std::string_view before_size;
  Bucket bucket;
  Repeat repeat = Repeat::replaces;
};

inline constexpr auto size_lines = std::to_array<SizeLine>({
    // vLLM. It sizes its pool first, and newer versions extend that once the graphs are captured.
    {"Model loading took ", "took ", Bucket::weights},
    {"Available KV cache memory: ", "memory: ", Bucket::kv_cache},
    {" memory for KV Cache as specified", "reserved ", Bucket::kv_cache},
    {"Extended KV cache to ", "blocks (", Bucket::kv_cache},
    {"Graph capturing finished", "took ", Bucket::compute},
    // Its summary of them all. Later versions give the weights there only in a sum.
    {" GiB for weight, ", "Actual usage is ", Bucket::weights},
    {"Current kv cache memory in use is ", "memory in use is ", Bucket::kv_cache},
    {" GiB for CUDAGraph memory", ", and ", Bucket::compute},
    // vLLM's older engine.
    {"Loading model weights took ", "took ", Bucket::weights},
    {"model weights take ", "model weights take ", Bucket::weights},
    {"reserved for KV Cache is ", "KV Cache is ", Bucket::kv_cache},
    {"Memory profiling results: ", "kv_cache_size=", Bucket::kv_cache},
    // SGLang, which has a line for each model, pool and set of graphs.
    {"Load weight end.", "mem usage=", Bucket::weights, Repeat::adds},
    {" Cache is allocated.", " size: ", Bucket::kv_cache, Repeat::adds},
    {"Post-capture KV sizing: ", " size: ", Bucket::kv_cache, Repeat::adds},
    {" graph end.", "mem usage=", Bucket::compute, Repeat::adds},
    // Ollama, which has a line for each device, and then ollama_last_line.
    {"msg=\"model weights\"", "size=\"", Bucket::weights},
    {"msg=\"kv cache\"", "size=\"", Bucket::kv_cache},
    {"msg=\"compute graph\"", "size=\"", Bucket::compute},
});

inline constexpr std::string_view ollama_last_line = "msg=\"total memory\"";

}  // namespace memprof::top

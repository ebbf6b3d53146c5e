// The runner's options, a row each. The rows make the flags of `run` and `fit`, the fields of a
// profile and of `serve`, the CSV's columns and what a report says that it assumes.
#pragma once

#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include <map>
#include "base/names.hpp"
#include "base/units.hpp"
#include "memprof/workload.hpp"

namespace memprof {

// In the order of the enumerators.
constexpr auto spellings(Runtime) {
  return std::array{"transformers", "server", "vllm", "llama.cpp"};
}
inline std::map<std::string, Runtime> aliases(Runtime) {
  return {{"llama-cpp", Runtime::llama_cpp},
          {"llama_cpp", Runtime::llama_cpp},
          {"llamacpp", Runtime::llama_cpp},
          {"ollama", Runtime::llama_cpp}};
}
constexpr auto spellings(KvCache) { return std::array{"dynamic", "static"}; }
constexpr auto spellings(KvDtype) { return std::array{"auto", "int8", "fp8", "q8_0", "q4_0"}; }
inline std::map<std::string, KvDtype> aliases(KvDtype) {
  return {{"fp8_e4m3", KvDtype::fp8}, {"fp8_e5m2", KvDtype::fp8}};
}
constexpr auto spellings(Attention) { return std::array{"fused", "repeat-kv", "eager"}; }
constexpr auto spellings(Logits) { return std::array{"last", "all"}; }
constexpr auto spellings(Allocator) { return std::array{"default", "expandable"}; }

struct OptionText {
  /// In JSON and CSV. Its flag has dashes for the underscores.
  const char* key;
  /// For --help. Without help, each command words its own; without a value, it is a switch.
  const char* value = nullptr;
  const char* help = nullptr;
  /// For a report, where {} is the value. Null if the report says it elsewhere.
  const char* assumption = nullptr;
  /// A report names these first.
  bool leads = false;
  /// What an error calls it, if not by its flag.
  const char* noun = nullptr;
  /// Other programs' names for its flag, each after a comma.
  const char* synonyms = "";
  /// Set if just that one takes it.
  std::optional<Runtime> runtime;

  std::string flag() const;
};

/// `T` is an enumeration, a number, a switch or a text, and optional where the runtime has the
/// default.
template <class T>
struct Option {
  T RunnerOptions::* member;
  OptionText text;
};
template <class T>
Option(T RunnerOptions::*, OptionText) -> Option<T>;

/// New rows go at the end: the CSV's columns are in this order.
inline constexpr std::tuple option_rows = {
    Option{&RunnerOptions::runtime,
           {.key = "runtime",
            .value = "NAME",
            .help = "transformers, server, vllm or llama.cpp; may end in @VERSION [transformers]",
            .noun = "runtime"}},
    Option{&RunnerOptions::kv_cache,
           {.key = "kv_cache",
            .value = "dynamic|static",
            .help = "[the runtime's]",
            .assumption = "{} cache",
            .leads = true}},
    Option{&RunnerOptions::kv_dtype,
           {.key = "kv_dtype",
            .value = "NAME",
            .help = "auto, int8 or fp8; for llama.cpp, q8_0 or q4_0 [auto]",
            .assumption = "{} KV cache",
            .leads = true,
            .synonyms = ",--kv-cache-dtype"}},
    Option{&RunnerOptions::attention,
           {.key = "attention",
            .value = "NAME",
            .help = "fused, repeat-kv or eager [fused]",
            .assumption = "{} attention"}},
    Option{&RunnerOptions::logits,
           {.key = "logits",
            .value = "last|all",
            .help = "The prompt positions that get logits [last]",
            .assumption = "logits for {} positions"}},
    Option{&RunnerOptions::prefill_chunk,
           {.key = "prefill_chunk",
            .value = "TOKENS",
            .help = "Over the whole batch [the runtime's]",
            .assumption = "prefill in steps of {}",
            .leads = true,
            .synonyms = ",--max-num-batched-tokens,--ubatch"}},
    Option{&RunnerOptions::allocator,
           {.key = "allocator",
            .value = "NAME",
            .help = "default or expandable [default]",
            .assumption = "{} segments",
            .noun = "allocator"}},
    Option{&RunnerOptions::tp, {.key = "tp"}},
    Option{&RunnerOptions::runtime_version, {.key = "runtime_version"}},
    Option{&RunnerOptions::gpu_memory_utilization,
           {.key = "gpu_memory_utilization",
            .value = "SHARE",
            .help = "As in vLLM [its default]",
            .assumption = "{} of the card",
            .runtime = Runtime::vllm}},
    Option{&RunnerOptions::max_num_seqs,
           {.key = "max_num_seqs",
            .value = "N",
            .help = "As in vLLM [its default]",
            .assumption = "at most {} sequences",
            .runtime = Runtime::vllm}},
    Option{&RunnerOptions::enforce_eager,
           {.key = "enforce_eager",
            .help = "As in vLLM: no compilation and no CUDA graphs",
            .assumption = "no CUDA graphs",
            .runtime = Runtime::vllm}},
    Option{&RunnerOptions::gpu_layers,
           {.key = "gpu_layers",
            .value = "N",
            .help = "llama.cpp's layers on the GPU [all]",
            .assumption = "{} layers on the GPU",
            .synonyms = ",--n-gpu-layers",
            .runtime = Runtime::llama_cpp}},
};

/// The first release's rows. In a CSV, those after them follow all of its columns.
inline constexpr std::size_t first_options = 8;

/// Calls `visit(text, field)` for each row, with its field of `options`.
template <class Options, class Visit>
void for_each_option(Options&& options, Visit visit) {
  std::apply([&](const auto&... row) { (visit(row.text, options.*row.member), ...); }, option_rows);
}

struct OptionValue {
  const OptionText& text;
  /// As it is typed. Empty when unset.
  std::string value;
  /// For an enumeration.
  std::vector<std::string> choices;
};
std::vector<OptionValue> values_of(const RunnerOptions& options);

/// Sets the option that has `key`. A runtime may end in @VERSION. Throws InputError.
void set_option(RunnerOptions& options, std::string_view key, const std::string& value);

/// Throws InputError for one that belongs to another runtime.
void check_owners(const RunnerOptions& options);

/// In words: those that differ from memprof's defaults, or from their runtime's.
std::vector<std::string> unusual_options(const RunnerOptions& options);

}  // namespace memprof

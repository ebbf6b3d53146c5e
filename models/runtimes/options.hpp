// The options of a Request, a row each. The rows make the flags of `run` and `fit`, the fields of
// `serve`, the CSV's columns and what a report says that it assumes.
#pragma once

#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include <map>
#include "base/units.hpp"
#include "models/runtimes/runtime.hpp"
#include "profile/names.hpp"

namespace memprof {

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
            .leads = true}},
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
            .assumption = "{} of the card"}},
    Option{&RunnerOptions::max_num_seqs,
           {.key = "max_num_seqs",
            .value = "N",
            .help = "As in vLLM [its default]",
            .assumption = "at most {} sequences"}},
    Option{&RunnerOptions::enforce_eager,
           {.key = "enforce_eager",
            .help = "As in vLLM: no compilation and no CUDA graphs",
            .assumption = "no CUDA graphs"}},
    Option{&RunnerOptions::gpu_layers,
           {.key = "gpu_layers",
            .value = "N",
            .help = "llama.cpp's layers on the GPU [all]",
            .assumption = "{} layers on the GPU",
            .synonyms = ",--n-gpu-layers"}},
};

/// The first release's rows. In a CSV, those after them follow all of its columns.
inline constexpr std::size_t first_options = 7;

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

/// Sets the option that has `key`.  Throws InputError.
void set_option(RunnerOptions& options, std::string_view key, const std::string& value);

/// One of the engine's own settings. The count is unset where it is a word, such as "auto".
std::string setting_of(const RunnerOptions& options, const std::string& key);
std::optional<std::int64_t> counted_setting(const RunnerOptions& options, const std::string& key);

struct GivenFlag {
  std::string flag;
  /// Empty for one that is not a choice among words.
  std::string value;

  std::string text() const { return value.empty() ? flag : flag + " " + value; }
};
/// `takes` lists flags, apart by spaces; one that ends in =VALUE is taken with that value alone.
bool is_taken(const GivenFlag& given, std::string_view takes);
/// Of the flags that would make `request`.
std::optional<GivenFlag> first_not_taken(const Request& request, std::string_view takes);
/// By every runtime.
inline constexpr const char* always_taken = "--runtime --context --batch ";
/// Their keys.
std::vector<std::string> runtimes_taking(const GivenFlag& given);
/// Says that `runtime` does not take it, and which do.
std::string refusal_of(const GivenFlag& given, const RuntimeModule& runtime);

template <class T>
std::vector<T> without_repeats(const std::vector<T>& values) {
  std::vector<T> result;
  for (const T& value : values) {
    if (std::ranges::find(result, value) == result.end()) result.push_back(value);
  }
  return result;
}

/// In words: those that differ from memprof's defaults, or from their runtime's; and its settings.
std::vector<std::string> unusual_options(const RunnerOptions& options);

}  // namespace memprof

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
constexpr auto spellings(Runtime) { return std::array{"transformers", "server"}; }
constexpr auto spellings(KvCache) { return std::array{"dynamic", "static"}; }
constexpr auto spellings(KvDtype) { return std::array{"auto", "int8", "fp8"}; }
inline std::map<std::string, KvDtype> aliases(KvDtype) { return {{"fp8_e4m3", KvDtype::fp8}}; }
constexpr auto spellings(Attention) { return std::array{"fused", "repeat-kv", "eager"}; }
constexpr auto spellings(Logits) { return std::array{"last", "all"}; }
constexpr auto spellings(Allocator) { return std::array{"default", "expandable"}; }

struct OptionText {
  /// In JSON and CSV. Its flag has dashes for the underscores.
  const char* key;
  /// For --help. Without help, each command words its own.
  const char* value = nullptr;
  const char* help = nullptr;
  /// For a report, where {} is the value. Null if the report says it elsewhere.
  const char* assumption = nullptr;
  /// A report names these first.
  bool leads = false;
  /// What an error calls it, if not by its flag.
  const char* noun = nullptr;

  std::string flag() const;
};

/// `T` is an enumeration, a count or a text, and optional where the runtime has the default.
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
            .help = "transformers[@VERSION] or server [transformers]",
            .noun = "runtime"}},
    Option{&RunnerOptions::kv_cache,
           {.key = "kv_cache",
            .value = "dynamic|static",
            .help = "[the runtime's]",
            .assumption = "{} cache",
            .leads = true}},
    Option{&RunnerOptions::kv_dtype,
           {.key = "kv_dtype",
            .value = "auto|int8|fp8",
            .help = "auto is the activations' dtype [auto]",
            .assumption = "{} KV cache",
            .leads = true}},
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
};
std::vector<OptionValue> values_of(const RunnerOptions& options);

/// Sets the option that has `key`. A runtime may end in @VERSION. Throws InputError.
void set_option(RunnerOptions& options, std::string_view key, const std::string& value);

/// In words: those that differ from memprof's defaults, or from their runtime's.
std::vector<std::string> unusual_options(const RunnerOptions& options);

}  // namespace memprof

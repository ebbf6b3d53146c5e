#include "models/runtimes/options.hpp"

#include <fmt/format.h>

#include "profile/run_fields.hpp"

namespace memprof {
namespace {

/// In the order of for_each_option.
constexpr auto option_texts = std::to_array<OptionText>({
    {"kv_cache", "dynamic|static", "[the runtime's]", "{} cache", true},
    {"kv_dtype", "NAME", "auto, int8 or fp8; for llama.cpp, q8_0 or q4_0 [auto]", "{} KV cache",
     true, ",--kv-cache-dtype"},
    {"attention", "NAME", "fused, repeat-kv or eager [fused]", "{} attention"},
    {"logits", "last|all", "The prompt positions that get logits [last]",
     "logits for {} positions"},
    {"prefill_chunk", "TOKENS", "Over the whole batch [the runtime's]", "prefill in steps of {}",
     true},
    {"allocator", "NAME", "default or expandable [default]", "{} segments"},
    {"tp"},
    {"runtime_version"},
    {"gpu_memory_utilization", "SHARE", "As in vLLM [its default]", "{} of the card"},
    {"max_num_seqs", "N", "As in vLLM [its default]", "at most {} sequences"},
    {"enforce_eager", nullptr, "As in vLLM: no compilation and no CUDA graphs", "no CUDA graphs"},
    {"gpu_layers", "N", "llama.cpp's layers on the GPU [all]", "{} layers on the GPU", false,
     ",--n-gpu-layers"},
    {"pp", "N", "Stages of a pipeline, each of --tp GPUs [1]", nullptr, false,
     ",--pipeline-parallel-size"},
    {"dp", "N", "Replicas of attention, which share the experts [1]", nullptr, false,
     ",--data-parallel-size"},
    {"ep", nullptr, "Deal out whole experts, and do not slice each", nullptr, false,
     ",--enable-expert-parallel"},
});

template <class T>
std::string typed(const T& value) {
  if constexpr (std::is_enum_v<T>) {
    return name_of(value);
  } else if constexpr (std::is_same_v<T, bool>) {
    return value ? "true" : "";
  } else if constexpr (std::is_arithmetic_v<T>) {
    return fmt::to_string(value);
  } else if constexpr (std::is_same_v<T, std::string>) {
    return value;
  } else {
    return value ? typed(*value) : "";
  }
}

template <class T>
std::vector<std::string> choices_for(const T& value) {
  if constexpr (std::is_enum_v<T>) {
    const auto names = spellings(value);
    return {names.begin(), names.end()};
  } else if constexpr (requires { value.has_value(); }) {
    return choices_for(typename T::value_type{});
  } else {
    return {};
  }
}

template <class T>
void parse_into(T& value, const std::string& text, const std::string& what) {
  if constexpr (std::is_enum_v<T>) {
    value = parse_name<T>(text, what);
  } else if constexpr (std::is_same_v<T, bool>) {
    const std::string word = lower_case(trimmed(text));
    if (!word.empty() && word != "true" && word != "false")
      throw InputError(fmt::format("{} is true or false, and not {}", what, in_quotes(text)));
    value = word != "false";
  } else if constexpr (std::is_same_v<T, double>) {
    value = parse_share(text, what);
  } else if constexpr (std::is_integral_v<T>) {
    value = parse_count(text, what);
  } else if constexpr (std::is_same_v<T, std::string>) {
    value = trimmed(text);
  } else {
    parse_into(value.emplace(), text, what);
  }
}

}  // namespace

std::string OptionText::flag() const { return "--" + joined(split_at(key, '_'), "-"); }

std::vector<OptionValue> values_of(const RunnerOptions& options) {
  std::vector<OptionValue> values;
  for_each_option(options, [&](const char*, const auto& field) {
    values.push_back({option_texts.at(values.size()), typed(field), choices_for(field)});
  });
  return values;
}

void set_option(RunnerOptions& options, std::string_view key, const std::string& value) {
  if (key == "gpu_layers" && (value == "all" || value == "-1")) return;
  for_each_option(options, [&](const char* name, auto& field) {
    if (name == key) parse_into(field, value, OptionText{name}.flag());
  });
}

std::string setting_of(const RunnerOptions& options, const std::string& key) {
  const auto found = options.settings.find(key);
  return found != options.settings.end() ? found->second : "";
}

std::optional<std::int64_t> counted_setting(const RunnerOptions& options, const std::string& key) {
  const std::string value = setting_of(options, key);
  if (value.empty() || std::isdigit(value[0]) == 0) return std::nullopt;
  return parse_count(value, "--" + key);
}

bool is_taken(const GivenFlag& given, std::string_view takes) {
  const std::vector<std::string> flags = split_at(takes, ' ');
  return std::ranges::count(flags, given.flag) +
             std::ranges::count(flags, given.flag + '=' + given.value) >
         0;
}

std::optional<GivenFlag> first_not_taken(const Request& request, std::string_view takes) {
  const Request plain;
  std::vector<GivenFlag> given;
  const auto add = [&](bool is_given, std::string flag, std::string value = "") {
    if (is_given) given.push_back({std::move(flag), std::move(value)});
  };
  add(request.options.runtime != plain.options.runtime, "--runtime",
      std::string(runtime_key(request.options)));
  const std::vector<OptionValue> usual = values_of(plain.options);
  for (std::size_t row = 0; const auto& [text, value, choices] : values_of(request.options)) {
    add(value != usual[row++].value && std::string_view(text.key) != "runtime_version", text.flag(),
        choices.empty() ? "" : value);
  }
  for (const Dtype dtype : request.dtypes) add(true, "--dtype", name_of(dtype));
  add(!request.contexts.empty(), "--context");
  add(request.batches != plain.batches, "--batch");
  add(request.new_tokens != plain.new_tokens, "--new-tokens");
  add(!request.device.empty(), "--device",
      lower_case(trimmed(request.device)) == "cpu" ? "cpu" : "cuda");
  add(request.weights != plain.weights, "--weights", name_of(request.weights));
  add(request.repeats != plain.repeats && request.repeats != 0, "--repeats");
  add(!request.quality_tokens.empty(), "--tokens");
  add(!request.input_shapes.empty(), "--input-shape");
  add(request.calibration.has_value(), "--calibrate");
  add(request.engine == EngineChoice::installed, "--engine", "installed");
  add(!request.python.empty(), "--python");
  add(request.ram_bytes.has_value(), "--ram");
  add(request.ram_gb_per_s.has_value(), "--ram-bandwidth");
  add(!request.launcher.empty(), "--launcher");
  const auto found =
      std::ranges::find_if_not(given, [&](const GivenFlag& one) { return is_taken(one, takes); });
  return found != given.end() ? std::optional(*found) : std::nullopt;
}

std::vector<std::string> runtimes_taking(const GivenFlag& given) {
  std::vector<std::string> keys;
  for (const RuntimeModule& runtime : runtimes()) {
    if (is_taken(given, always_taken + runtime.takes)) keys.push_back(runtime.keys[0]);
  }
  return keys;
}

std::string refusal_of(const GivenFlag& given, const RuntimeModule& runtime) {
  std::vector<std::string> values;
  for (const std::string& taken : split_at(runtime.takes, ' ')) {
    if (taken.starts_with(given.flag + '=')) values.push_back(taken.substr(given.flag.size() + 1));
  }

  return fmt::format("--runtime {} does not take {}; {}{}", runtime.keys[0], given.text(),
                     values.empty()
                         ? "it is for --runtime " + joined(runtimes_taking(given), " or ")
                         : "it takes " + joined(values, " or "),
                     runtime.limits);
}

std::vector<std::string> unusual_options(const RunnerOptions& options) {
  const std::vector<OptionValue> chosen = values_of(options.resolved());
  const RunnerOptions its_own = RunnerOptions{.runtime = options.runtime}.resolved();
  // An engine that follows rules has a cache of its own, which is neither of the decoder's.
  const auto usual_cache = runtime_of(options).follows_rules ? its_own.kv_cache : std::nullopt;
  const std::vector<OptionValue> plain =
      values_of(RunnerOptions{.kv_cache = usual_cache}.resolved());
  const std::vector<OptionValue> usual = values_of(its_own);
  std::vector<std::string> parts;
  for (const bool leading : {true, false}) {
    for (std::size_t i = 0; i < chosen.size(); ++i) {
      const auto& [text, value, choices] = chosen[i];
      if (text.assumption != nullptr && text.leads == leading &&
          (value != plain[i].value || value != usual[i].value))
        parts.push_back(fmt::format(fmt::runtime(text.assumption), value));
    }
  }
  if (const auto flags = runtime_of(options).flags) {
    const std::vector<std::string> words =
        flags().write_flags({.options = {.settings = options.settings}});
    if (!words.empty()) parts.push_back(joined(words, " "));
  }
  return parts;
}

}  // namespace memprof

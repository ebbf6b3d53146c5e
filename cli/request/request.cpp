#include "cli/request/request.hpp"

#include <fmt/format.h>

#include <bit>
#include <charconv>

#include "base/files.hpp"
#include "base/regex.hpp"
#include "cli/request/input.hpp"
#include "cli/request/model_name.hpp"
#include "models/formats/source.hpp"
#include "models/runtimes/options.hpp"

namespace memprof::cli {
namespace {

constexpr std::size_t longest_figure = 100;

/// A list that reads as one number too, as 8,192, is refused; but not powers of two, as 128,256.
std::vector<std::int64_t> read_counts(const std::string& list, const char* flag) {
  static const std::regex thousands(R"( *\d{1,3},\d{3} *)");
  const std::vector<std::string> items = split_at(list, ',');
  std::vector<std::int64_t> counts;
  for (std::size_t i = 0; i < items.size(); ++i) {
    counts.push_back(parse_count(items[i], flag));
    const auto is_power = [&](std::size_t at) {
      return std::has_single_bit<std::uint64_t>(counts[at]) && items[at][0] != '0';
    };
    if (i > 0 && std::regex_match(items[i - 1] + ',' + items[i], thousands) &&
        !(is_power(i - 1) && is_power(i))) {
      throw InputError(fmt::format(
          R"({} {} is ambiguous, since a comma makes a list; write thousands without a comma, or a list with spaces, as "65, 535")",
          flag, in_quotes(list)));
    }
  }
  return counts;
}

/// Whole numbers, apart by white space or commas, and perhaps in brackets as Python prints them.
std::vector<std::int64_t> read_token_ids(const std::string& path) {
  constexpr const char* separators = " \t\r\n,[]";
  const std::string text = read_text(path, mib);
  std::vector<std::int64_t> ids;
  for (std::size_t at = text.find_first_not_of(separators); at != std::string::npos;) {
    const std::size_t end = std::min(text.find_first_of(separators, at), text.size());
    const auto parsed = std::from_chars(text.data() + at, text.data() + end, ids.emplace_back());
    if (parsed.ec != std::errc() || parsed.ptr != text.data() + end) {
      throw InputError(fmt::format(
          "{} holds {}, which is not a token id; --tokens takes the numbers that the model's "
          "tokenizer gives, not text",
          in_quotes(path), in_quotes(text.substr(at, std::min<std::size_t>(end - at, 40)))));
    }
    at = text.find_first_not_of(separators, end);
  }
  if (ids.empty()) throw InputError(in_quotes(path) + " holds no token ids");
  return ids;
}

EngineChoice read_engine(const std::string& text) {
  const std::vector<std::string> names = {"auto", "builtin", "installed"};
  const auto found = std::ranges::find(names, lower_case(trimmed(text)));
  if (found == names.end()) throw InputError(unknown_name("engine", text, names));
  return static_cast<EngineChoice>(found - names.begin());
}

double read_gb_per_s(const std::string& text) {
  static const std::regex form(R"((\d+(?:\.\d*)?) *(?:GB/s)?)", std::regex::icase);
  const std::string given(trimmed(text).substr(0, longest_figure));
  if (std::smatch parts; std::regex_match(given, parts, form)) return std::stod(parts[1]);
  throw InputError("--ram-bandwidth " + in_quotes(text) + " is not a rate in GB/s, such as 89.6");
}

Request read_flags(const RequestFlags& f) {
  Request request{.device = f["--device"].value_or(""),
                  .input_shapes = f.input_shapes,
                  .python = f["--python"].value_or("")};
  if (const Flag runtime = f["--runtime"]) choose_runtime(request.options, *runtime);
  if (const Flag size = f["--gpu-memory"])
    request.gpu_memory_bytes = parse_size(*size, "--gpu-memory");
  request.ram_bytes = read_ram(f["--ram"]);
  if (const Flag rate = f["--ram-bandwidth"]) request.ram_gb_per_s = read_gb_per_s(*rate);
  if (const Flag list = f["--gpu"]) request.gpus = split_at(*list, ',');
  if (f.command) apply_command(*f.command, f["--runtime"].has_value(), request);
  request.model = f["--model"].value_or(request.model);
  if (f["--revision"] || f["--model"]) request.revision = f["--revision"];
  if (!f.command && !f["--model"])
    throw InputError("--model is required, or an engine's command after --");
  choose_runtime_for_model(request, f);
  for (const OptionValue& row : values_of({})) {
    if (const Flag value = f[row.text.flag()]) set_option(request.options, row.text.key, *value);
  }
  // Each is one engine's name for its step.
  for (const char* step : {"--ubatch", "--max-num-batched-tokens"}) {
    const RuntimeModule& runtime = runtime_of(request.options);
    if (f[step] && !is_taken({step}, runtime.takes)) throw InputError(refusal_of({step}, runtime));
    if (const Flag tokens = f[step]) request.options.prefill_chunk = parse_count(*tokens, step);
  }
  if (f["--device"] && trimmed(request.device).empty()) throw InputError("--device is empty");
  if (const Flag list = f["--context"]) request.contexts = read_counts(*list, "--context");
  if (const Flag list = f["--batch"]) request.batches = read_counts(*list, "--batch");
  if (const Flag count = f["--new-tokens"])
    request.new_tokens = parse_count(*count, "--new-tokens");

  if (const Flag name = f["--weights"]) request.weights = parse_name<Weights>(*name, "--weights");
  if (const Flag count = f["--repeats"]) request.repeats = parse_count(*count, "--repeats");
  if (const Flag name = f["--engine"]) request.engine = read_engine(*name);
  if (const Flag path = f["--tokens"]) request.quality_tokens = read_token_ids(*path);
  if (const Flag path = f["--calibrate"])
    request.calibration = std::get<Profile>(load_input(*path));
  // Never a card's file.
  for (const std::string& machine : f.opens_paths ? Words() : request.gpus) {
    for (const std::string& card : split_at(machine, '+')) find_gpu(card);
  }
  return request;
}

/// Unset for `auto`.
std::vector<std::optional<Dtype>> read_dtypes(const std::string& list) {
  std::vector<std::optional<Dtype>> dtypes;
  for (const std::string& item : split_at(list, ',')) {
    dtypes.emplace_back();
    if (lower_case(trimmed(item)) != "auto") dtypes.back() = parse_name<Dtype>(item, "dtype");
  }
  return dtypes;
}

}  // namespace

std::vector<std::int64_t> take_degrees(RequestFlags& flags) {
  const Flag list = std::exchange(flags.values["--tp"], std::nullopt);
  return list ? without_repeats(read_counts(*list, "--tp")) : std::vector<std::int64_t>();
}

std::optional<std::int64_t> read_ram(const Flag& size) {
  if (!size) return std::nullopt;
  const std::int64_t bytes =
      parse_size(std::regex_replace(size->substr(0, longest_figure),
                                    std::regex("([GT])B", std::regex::icase), "$1"),
                 "--ram");
  if (bytes < gib) throw InputError("--ram " + in_quotes(*size) + " is less than 1 GiB");
  check_range("--ram, in GiB,", bytes / gib, 1, mib);
  return bytes;
}

Request make_request(const RequestFlags& flags, std::vector<std::vector<RemoteGguf>>* files) {
  Request request = read_flags(flags);
  const auto dtypes = read_dtypes(flags["--dtype"].value_or("auto"));
  for (const auto& dtype : dtypes) {
    if (dtype) request.dtypes.push_back(*dtype);
  }
  check_request(request);
  find_model(request, flags, has_machine(request) ? files : nullptr);
  if (!request.dtypes.empty() && request.dtypes.size() < dtypes.size() &&
      runtime_of(request.options).format == ModelFormat::checkpoint) {
    const Dtype own = own_dtype(load_model_source(request.model, request.weights).spec);
    request.dtypes.clear();
    for (const auto& dtype : dtypes) request.dtypes.push_back(dtype.value_or(own));
  }
  return request;
}

FitRequest make_fit_request(RequestFlags flags) {
  // Not in an initialiser, where GCC 12 frees the other members twice after a throw.
  FitRequest fit;
  if (const Flag margin = flags["--margin"]) fit.margin = parse_percent(*margin, "--margin");
  fit.degrees = take_degrees(flags);
  fit.request = make_request(flags, &fit.files);
  return fit;
}

}  // namespace memprof::cli

#include "cli/commands/request.hpp"

#include <fmt/format.h>

#include <bit>
#include <charconv>
#include <utility>

#include "base/files.hpp"
#include "cli/commands/gguf_request.hpp"
#include "cli/commands/input.hpp"
#include "cli/net/hub/repository.hpp"
#include "models/job/plan.hpp"
#include "profile/names.hpp"

namespace memprof::cli {
namespace {

/// Whether `first`,`second` reads as one number too: 8,192 and 65,535 do, and 128,256 does not.
bool may_be_thousands(std::int64_t first, const std::string& second, bool of_tokens) {
  if (first >= 1000 || second.size() != 3 ||
      second.find_first_not_of("0123456789") != std::string::npos)
    return false;
  const std::int64_t rest = std::stoll(second);
  if (rest < 100) return true;
  const auto is_power = [](std::int64_t n) {
    return std::has_single_bit(static_cast<std::uint64_t>(n));
  };
  if (is_power(first) && is_power(rest)) return false;
  const auto is_round = [](std::int64_t n) { return n % 8 == 0 || n % 10 == 0; };
  return (first * 1000 + rest) % 1024 == 0 ||
         (of_tokens && (first < 10 || !is_round(first) || !is_round(rest)));
}

std::vector<std::int64_t> read_counts(const std::string& list, const char* flag,
                                      bool of_tokens = false) {
  std::vector<std::int64_t> counts;
  for (const std::string& item : split_at(list, ',')) {
    if (!counts.empty() && may_be_thousands(counts.back(), item, of_tokens)) {
      throw InputError(fmt::format(
          R"({} {} is ambiguous, since a comma makes a list; write thousands without a comma, or a list with spaces, as "65, 535")",
          flag, in_quotes(list)));
    }
    counts.push_back(parse_count(item, flag));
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

RunnerOptions read_options(const RequestFlags& f) {
  RunnerOptions options;
  for (const auto& [key, value] : f.options) {
    if (value) set_option(options, key, *value);
  }
  return options;
}

EngineChoice read_engine(const std::string& text) {
  const std::vector<std::string> names = {"auto", "builtin", "installed"};
  const auto found = std::ranges::find(names, lower_case(trimmed(text)));
  if (found == names.end()) throw InputError(unknown_name("engine", text, names));
  return static_cast<EngineChoice>(found - names.begin());
}

Request read_flags(const RequestFlags& f) {
  Request request{.model = f.model,
                  .device = f.device.value_or(""),
                  .options = read_options(f),
                  .input_shapes = f.input_shapes};
  if (f.device && trimmed(*f.device).empty()) throw InputError("--device is empty");
  if (f.context) request.contexts = read_counts(*f.context, "--context", /*of_tokens=*/true);
  if (f.batch) request.batches = read_counts(*f.batch, "--batch");
  if (f.new_tokens) request.new_tokens = parse_count(*f.new_tokens, "--new-tokens");
  if (f.gpu) request.gpus = split_at(*f.gpu, ',');
  if (f.gpu_memory) request.gpu_memory_bytes = parse_size(*f.gpu_memory, "--gpu-memory");
  if (f.weights) request.weights = parse_name<Weights>(*f.weights, "--weights");
  if (f.repeats) request.repeats = parse_count(*f.repeats, "--repeats");
  if (f.engine) request.engine = read_engine(*f.engine);
  request.python = f.python.value_or("");
  if (f.tokens) request.quality_tokens = read_token_ids(*f.tokens);
  if (f.calibrate) request.calibration = std::get<Profile>(load_input(*f.calibrate));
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

void fetch_from_hub(Request& request, const std::string& id, const std::string& revision) {
  hub::Repository repository(id, revision);
  repository.name_config(request);
  if (request.weights != Weights::real) return;
  Request without_weights = request;
  without_weights.weights = Weights::synthetic;
  without_weights.quality_tokens.clear();
  refuse_stored_weights(load_model_source(request.model, Weights::synthetic).spec);
  make_plan(without_weights);
  repository.fetch_weights();
}

}  // namespace

std::vector<std::int64_t> take_degrees(RequestFlags& flags) {
  std::vector<std::int64_t> degrees;
  const Flag list = std::exchange(flags.options["tp"], std::nullopt);
  for (const std::string& item : list ? split_at(*list, ',') : std::vector<std::string>()) {
    const std::int64_t degree = parse_count(item, "--tp");
    if (std::ranges::count(degrees, degree) == 0) degrees.push_back(degree);
  }
  return degrees;
}

Request make_request(const RequestFlags& flags) {
  Request request = read_flags(flags);
  const auto dtypes = read_dtypes(flags.dtype.value_or("auto"));
  for (const auto& dtype : dtypes) {
    if (dtype) request.dtypes.push_back(*dtype);
  }
  if (asks_for_gguf(flags)) {
    complete_gguf_request(request, flags);
    return request;
  }
  check_request(request);

  const auto address = hub::read_address(flags.model);
  if (std::error_code error;
      flags.input_shapes.empty() && address && !std::filesystem::exists(flags.model, error)) {
    fetch_from_hub(request, address->id, flags.revision.value_or(address->revision));
  } else if (flags.revision) {
    throw InputError("--revision is for a hub model, given as --model ORG/REPO");
  }

  if (!request.dtypes.empty() && request.dtypes.size() < dtypes.size()) {
    const Dtype own = own_dtype(load_model_source(request.model, request.weights).spec);
    request.dtypes.clear();
    for (const auto& dtype : dtypes) request.dtypes.push_back(dtype.value_or(own));
  }
  return request;
}

}  // namespace memprof::cli

#include "cli/serve/submission.hpp"
#include <algorithm>

#include "base/files.hpp"
#include "base/json_fields.hpp"
#include "hardware/catalogue.hpp"
#include "models/formats/source.hpp"
#include "models/job/gguf_job.hpp"
#include "models/job/gguf_source.hpp"
#include "profile/names.hpp"

namespace memprof::serve {
namespace {

/// Reads fields, and then refuses any that it did not read.
struct StrictReader {
  const Json& object;
  std::vector<std::string> known;

  template <class T>
  void operator()(const char* key, T& value) {
    known.emplace_back(key);
    FieldReader{.object = object, .path = ""}.always(key, value);
  }
  void refuse_others() const {
    for (const auto& item : object.items()) {
      if (std::ranges::count(known, item.key()) == 0)
        throw InputError(unknown_name("field", item.key(), known));
    }
  }
};

Json read_object(std::string_view body) {
  Json json = parse_json(body);
  if (!json.is_object()) throw InputError("the body must be a JSON object");
  return json;
}

/// Typed as their flags are. `tp` is a list in some bodies, and so is not among them.
void read_typed_options(StrictReader& read, RunnerOptions& options) {
  std::map<std::string, std::string> typed;
  read("options", typed);
  std::vector<std::string> keys;
  for (const OptionValue& row : values_of({})) {
    if (row.text.help != nullptr) keys.emplace_back(row.text.key);
  }
  for (const auto& [key, value] : typed) {
    if (std::ranges::count(keys, key) == 0) throw InputError(unknown_name("option", key, keys));
    set_option(options, key, value);
  }
}

/// A config, or a GGUF model's header, and never the weights. False if `model` is no hub id.
bool take_from_hub(const std::string& model, const std::string& revision, hub::Asker asker,
                   Request& request) {
  const auto address = hub::read_gguf_address(model);
  if (!address) return false;
  const auto& [id, usual_revision] = address->repository;
  hub::Repository repository(id, revision.empty() ? usual_revision : revision, asker);
  if (!address->quant.empty() && !reads_gguf(request.options)) {
    throw InputError(in_quotes(model) + " is a GGUF model, which only the llama.cpp runtime takes");
  }
  if (reads_gguf(request.options)) {
    request.model = model;
    check_gguf_request(request);
    repository.name_gguf(address->quant, request);
  } else {
    repository.name_config(request);
  }
  return true;
}

/// The fields that every submission has, and then `read_rest(reader, request)`.
Submission read_body(const Body& body, Runtime usual, auto read_rest) {
  const Json json = read_object(body.text);
  Submission submission;
  Request& request = submission.request;
  std::string model;
  std::vector<std::string> dtypes;
  std::string revision;
  StrictReader read{.object = json, .known = {"config"}};
  read("model", model);
  read("revision", revision);
  read("dtypes", dtypes);
  read("gpus", request.gpus);
  // Never a card's file: the server opens no path.
  for (const std::string& gpu : request.gpus) find_gpu(gpu);
  read_rest(read, request);
  // As on the command line, it may end in @VERSION.
  std::string runtime = name_of(usual);
  read("runtime", runtime);
  // The page always names a runtime, and this is the one that it starts with.
  if (const auto address = hub::read_gguf_address(model); address && !address->quant.empty() &&
                                                          !json.contains("config") &&
                                                          runtime == name_of(Runtime::transformers))
    runtime = name_of(Runtime::llama_cpp);
  set_option(request.options, "runtime", runtime);
  for_each_option(request.options, [&](const OptionText& text, auto& field) {
    if (std::ranges::count(read.known, text.key) == 0) read(text.key, field);
  });
  read_typed_options(read, request.options);
  read.refuse_others();
  if (dtypes != std::vector<std::string>{"auto"}) {
    for (const std::string& name : dtypes)
      request.dtypes.push_back(parse_name<Dtype>(name, "dtype"));
  }

  if (!json.contains("config") && take_from_hub(model, revision, body.asker, request))
    return submission;
  if (reads_gguf(request.options))
    throw InputError(
        "llama.cpp needs a GGUF model on the hub, as ORG/REPO:QUANT; the server opens no path");
  if (!revision.empty()) throw InputError("revision is for a hub model, given as ORG/REPO");
  if (json.contains("config")) {
    if (!json["config"].is_object())
      throw InputError("config must be the object that a config.json holds");
    submission.config = json["config"].dump();
    request.model_name = model.empty() ? "uploaded config" : model;
  } else if (const Preset* preset = find_preset(model)) {
    request.model = preset->key;
  } else {
    throw InputError(fmt::format(
        "model {} is not a preset (GET /api/options) or a hub id; the server opens no path, so "
        "send a config.json as \"config\"",
        in_quotes(model)));
  }
  return submission;
}

}  // namespace

Submission read_submission(const Body& body) {
  return read_body(body, Runtime::transformers, [](StrictReader& read, Request& request) {
    read("gpu_memory_bytes", request.gpu_memory_bytes);
    read("device", request.device);
    read("contexts", request.contexts);
    read("batches", request.batches);
    read("new_tokens", request.new_tokens);
    read("repeats", request.repeats);
    read("advice", request.advice);
  });
}

Submission read_fit_submission(const Body& body) {
  FitRequest fit;
  std::optional<double> margin;
  Submission submission =
      read_body(body, Runtime::transformers, [&](StrictReader& read, Request& request) {
        read("gpu_memory_bytes", request.gpu_memory_bytes);
        read("contexts", request.contexts);
        read("batches", request.batches);
        read("new_tokens", request.new_tokens);
        read("tp", fit.degrees);
        read("margin", margin);
      });
  const Request& request = submission.request;
  if (!request.contexts.empty() && request.batches != Request{}.batches &&
      !reads_gguf(request.options))
    throw InputError("give batches to find the context, or contexts to find the batch");
  if (fit.degrees.empty()) fit.degrees = FitRequest{}.degrees;
  fit.margin = margin.value_or(usual_margin(request.options));
  submission.fit = std::move(fit);
  return submission;
}

ComparisonRequest read_comparison_request(std::string_view body) {
  const Json json = read_object(body);
  StrictReader read{.object = json};
  ComparisonRequest asked;
  read("base", asked.base);
  read("new", asked.next);
  read("across_devices", asked.across_devices);
  read.refuse_others();
  return asked;
}

std::pair<Submission, RentalRequest> read_plan_submission(const Body& body) {
  RentalRequest asked;
  Submission submission = read_body(body, Runtime::vllm, [&](StrictReader& read, Request& request) {
    if (!read.object.contains("users") || !read.object.contains("context"))
      throw InputError("a plan needs users and context");
    std::optional<std::string> prices;
    read("users", asked.users);
    read("context", request.contexts.emplace_back());
    read("new_tokens", asked.new_tokens);
    read("token_time_ms", asked.token_ms);
    read("tp", asked.degrees);
    read("prices", prices);
    if (prices) asked.prices = read_prices(decode_text(*prices), "your list");
    read("revision", asked.revision);
    asked.tries_fp8 = !read.object.contains("dtypes");
  });
  if (reads_gguf(submission.request.options)) throw InputError("a plan is for vLLM's servers");
  return {submission, asked};
}

Staged::Staged(const Submission& submission, std::filesystem::path scratch)
    : request(submission.request) {
  if (submission.config.empty()) return;
  write_file(scratch, submission.config);
  request.model = file_ = std::move(scratch);
}

Staged::~Staged() {
  std::error_code error;
  std::filesystem::remove(file_, error);
}

std::string Staged::without_path(std::string text) const {
  const std::string path = in_quotes(file_.string());
  if (const std::size_t at = text.find(path); !file_.empty() && at != std::string::npos)
    text.replace(at, path.size(), "config");
  return text;
}

}  // namespace memprof::serve

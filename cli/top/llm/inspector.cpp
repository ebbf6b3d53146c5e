#include "cli/top/llm/inspector.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <bit>

#include "base/files.hpp"
#include "cli/top/formats/scan.hpp"
#include "cli/top/host/secrets.hpp"

namespace memprof::top {
namespace {

constexpr std::chrono::milliseconds server_timeout(1500);
constexpr std::int64_t log_piece_bytes = mib;
constexpr int log_pieces_a_round = 64;

/// Whether it is the process that answers a server's API, and not one that works for it.
bool is_front(const Words& arguments) {
  switch (server_of(arguments)) {
    case Server::ollama:
      return has_flag(arguments, {"serve", "start"});
    case Server::vllm:
    case Server::sglang:
      return has_flag(arguments, {"serve"}) || program_name(arguments).ends_with("_server");
    default:
      return is_llama_server(arguments);
  }
}

/// Whether a process with these arguments may be a worker of that server.
bool may_work_for(const Words& arguments, Server server) {
  if (server == Server::ollama && is_llama_server(arguments)) return true;
  if (is_front(arguments)) return false;
  // Workers that have no title are plain Python children.
  return server == server_of(arguments) ||
         (is_python_server(server) && has_flag(arguments, {"--multiprocessing-fork"}));
}

/// Without --port.
Words usual_ports(const Subject& subject) {
  switch (subject.server) {
    case Server::vllm:
      return {"8000"};
    case Server::sglang:
      return {"30000"};
    case Server::ollama: {
      const std::string host = subject.option({}, "OLLAMA_HOST").value_or(":11434");
      return {host.substr(host.rfind(':') + 1)};
    }
    default:
      return {subject.option({}, "LLAMA_ARG_PORT").value_or("9931"), "8080"};
  }
}

/// Servers have other ports too, for their workers, which do not speak HTTP.
std::optional<Listener> find_api(const Subject& subject) {
  const std::vector<Listener> owned = subject.proc.loopback_listeners(subject.server_pid);
  const Text given = flag_value(subject.server_arguments, {"--port"});
  for (const std::string& port : given ? Words{*given} : usual_ports(subject)) {
    for (const Listener& listener : owned) {
      if (listener.address.ends_with(':' + port)) return listener;
    }
  }
  if (owned.size() == 1 && !is_python_server(subject.server)) return owned[0];
  return {};
}

Text model_argument(const Subject& subject) {
  if (is_python_server(subject.server)) {
    const Words& words = subject.server_arguments;
    const auto serve = std::ranges::find(words, "serve");
    if (words.end() - serve > 1 && !serve[1].starts_with('-')) return serve[1];
  }
  if (Text path =
          subject.option({"--model", "--model-path", "--model-id", "--model-name-or-path"})) {
    return path;
  }
  // Python has a -m of its own.
  Text path = subject.option({"-m"}, "LLAMA_ARG_MODEL");
  return is_llama_server(subject.arguments) || (path && is_model_file(*path)) ? path : Text();
}

/// The path of its model, with the evidence for it.
std::pair<Text, const char*> find_model(const Subject& subject, const ServerFacts& facts) {
  if (facts.model_path) return {facts.model_path, "server_api"};
  Text named = model_argument(subject);
  for (const std::string& file : subject.mapped_models) {
    if (!named) return {file, "mapped_file"};
    if (base_name(file) == base_name(*named)) return {file, "mapped_file"};
  }
  return {named, "command_line"};
}

/// Whether the last load in a log is of something else than this process runs.
bool is_of_another_model(const LoadLog& log, const Subject& subject, const Text& model_path) {
  const Text served = model_argument(subject);
  if (served && !log.hub_model().empty()) {
    // Offline, vLLM logs a hub model's folder in the cache, which holds its name further up.
    const std::string name = served->substr(0, served->find_last_not_of('/') + 1);
    return !contains(log.hub_model(), base_name(name));
  }
  const Text logged = log.model();
  const auto is_logged = [&](const Text& name) {
    return name && logged && base_name(*name) == base_name(*logged);
  };
  return logged && model_path && is_model_file(*model_path) && !is_logged(model_path) &&
         !is_logged(served) &&
         !is_logged(subject.option({"-hf", "-hfr", "--hf-repo"}, "LLAMA_ARG_HF_REPO"));
}

}  // namespace

Subject Inspector::find_subject() {
  // A map is slow to read and soon stops changing.
  if (std::has_single_bit(static_cast<unsigned>(++rounds_))) {
    mapped_models_ = proc_.mapped_files(pid_);
    std::erase_if(mapped_models_, [](const std::string& file) { return !is_model_file(file); });
  }
  const Words arguments = proc_.arguments(pid_);
  Subject subject{proc_, pid_, pid_, server_of(arguments), arguments, arguments, mapped_models_};
  std::int64_t ancestor = pid_;
  for (int step = 0; step < 3; ++step) {
    ancestor = proc_.stat(ancestor).value_or(ProcessStat()).parent;
    Words words = proc_.arguments(ancestor);
    if (!is_front(words) || !may_work_for(arguments, server_of(words))) continue;
    subject.server = server_of(words);
    subject.server_pid = ancestor;
    subject.server_arguments = std::move(words);
    break;
  }
  return subject;
}

ServerFacts Inspector::ask_server(const Subject& subject, Inspection& llm) {
  if (!is_front(subject.server_arguments) || !proc_.is_live()) return {};
  if (!api_ || !api_->is_still_held()) api_ = find_api(subject);
  if (!api_) {
    llm.notes.emplace_back(
        "Its API was not asked: no loopback port here could be shown to be the server's own.");
    return {};
  }
  const std::string origin = "http://" + api_->address;
  const Ask ask = [&](const std::string& path) {
    return net::send({.url = origin + path, .timeout = server_timeout});
  };
  if (is_python_server(subject.server)) return ask_python_server(ask, subject.server, llm);
  if (subject.server == Server::ollama) return ask_ollama(ask, subject.server_pid != pid_, llm);
  return ask_llama_server(ask, subject.option({"--sleep-idle-seconds"}).has_value(), llm);
}

Text Inspector::find_log(const Subject& subject) const {
  if (log_path_) return log_path_;
  // Ollama passes its runners' output on to its own, where only the model says whose a load is.
  const bool in_ollama = subject.server == Server::ollama;
  if (in_ollama && !model_argument(subject)) return {};
  const std::int64_t writer = in_ollama ? subject.server_pid : pid_;
  std::vector<std::string> places = {proc_.path(writer, "fd/2"), proc_.path(writer, "fd/1")};
  if (subject.server == Server::vllm) std::swap(places[0], places[1]);
  Text file = subject.option({"--log-file"}, "LLAMA_ARG_LOG_FILE");
  if (!file) file = subject.option({}, "LLAMA_LOG_FILE");
  if (file) places.insert(places.begin(), proc_.reach(pid_, *file));
  // Reading a pipe or a terminal would take the text from its reader.
  const auto found = std::ranges::find_if(places, is_file);
  return found == places.end() ? Text() : Text(*found);
}

bool Inspector::follow_log(const std::string& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY));
  struct stat status{};
  if (!file || fstat(file.get(), &status) != 0 || !S_ISREG(status.st_mode)) return false;
  // A log that is rotated no longer has the load, but what it said still holds.
  if (status.st_ino != log_inode_ || status.st_size < log_offset_) log_offset_ = 0;
  log_inode_ = status.st_ino;
  for (int pieces = 0; pieces < log_pieces_a_round; ++pieces) {
    std::string piece(std::min(log_piece_bytes, status.st_size - log_offset_), '\0');
    const ssize_t count = pread(file.get(), piece.data(), piece.size(), log_offset_);
    if (count < 0) return false;
    piece.resize(count);
    std::ranges::replace(piece, '\r', '\n');
    std::string_view lines = std::string_view(piece).substr(0, piece.rfind('\n') + 1);
    unfinished_line_ = piece.substr(lines.size());
    // An unfinished last line is read again next time, unless it fills a whole piece.
    log_offset_ += lines.empty() && count == log_piece_bytes ? count : std::ssize(lines);
    while (!lines.empty()) log_.add(take_line(lines));
    if (count < log_piece_bytes) return true;
  }
  return false;
}

void Inspector::add_log(const Subject& subject, const Text& model_path, Inspection& llm) {
  const Text path = find_log(subject);
  if (path && !follow_log(*path)) {
    llm.notes.emplace_back("Its log is too long to have been read yet, or cannot be read.");
    return;
  }
  LoadLog log = log_;
  log.add(unfinished_line_);
  const Text logged = log.model();
  if (is_of_another_model(log, subject, model_path)) {
    llm.notes.emplace_back("The last load in its log is of another model, and is left out.");
    return;
  }
  const std::vector<Figure> figures = log.figures();
  llm.figures.insert(llm.figures.begin(), figures.begin(), figures.end());
  llm.context_tokens = log.context_tokens();
  // Ollama's name for a model says more than its blob's.
  if (logged && !figures.empty() && (subject.server != Server::ollama || !llm.model)) {
    llm.model = logged;
    llm.model_evidence = "load_log";
  }
  const bool expected =
      log_path_ || subject.server == Server::llama_cpp || is_python_server(subject.server);
  if (!figures.empty() || !expected) return;
  llm.notes.emplace_back(
      !path ? "Its output goes to no file that can be read; give --pid and --load-log FILE."
      : subject.server == Server::llama_cpp
          ? "Its log has no buffer sizes; newer llama.cpp prints them with -lv 4."
          : "Its log has no buffer sizes.");
}

std::optional<Inspection> Inspector::inspect() {
  const Subject subject = find_subject();
  if (subject.server == Server::none && subject.mapped_models.empty() && !log_path_ &&
      !model_argument(subject)) {
    return {};
  }
  Inspection llm{.server = server_name(subject.server)};
  const ServerFacts facts = ask_server(subject, llm);
  auto [path, evidence] = find_model(subject, facts);
  if (!llm.model && path) {
    llm.model = path;
    llm.model_evidence = evidence;
  }
  if (facts.asleep) {
    llm.notes.emplace_back("The server is asleep, and has unloaded its model.");
  } else {
    add_log(subject, path, llm);
    if (!path) path = log_.model();
    const bool replaced = std::ranges::any_of(subject.mapped_models, [](const std::string& file) {
      return file.ends_with(" (deleted)");
    });
    if (replaced) {
      llm.notes.emplace_back(
          "There is no estimate: the model's file has been deleted or replaced.");
    } else if (path && (is_model_file(*path) || is_file(proc_.reach(pid_, *path)))) {
      from_gguf_.estimate(subject, *path, facts, llm);
    } else if (path) {
      from_config_.estimate(subject, *path, facts, llm);
    }
  }
  // Any program may have a --model; without a model's files behind it, that means nothing.
  if (subject.server == Server::none && subject.mapped_models.empty() && llm.figures.empty() &&
      !log_path_) {
    return {};
  }
  if (llm.model_evidence == "command_line") {
    llm.notes.emplace_back(
        "Only its command line names the model, which is no proof that it loaded.");
  }
  if (llm.model) llm.model = name_without_secrets(*llm.model);
  return llm;
}

}  // namespace memprof::top

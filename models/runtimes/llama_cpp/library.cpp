#include "models/runtimes/llama_cpp/library.hpp"

#include <sys/mman.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>

#include "base/os/installation.hpp"
#include "base/os/spawn.hpp"
#include "base/text.hpp"
#include "models/workers/worker.hpp"

namespace memprof::llama_cpp {
namespace {

/// --fit takes some seconds for the largest models on many cards.
constexpr std::chrono::minutes most_time(2);

std::filesystem::path program() { return private_folder() / "memprof-llama"; }

/// ./dev names itself in that variable, and builds the worker on first need.
void need_program() {
  if (const char* builder = std::getenv("MEMPROF_BUILD_LLAMA");
      builder != nullptr && !is_file(program()))
    waitpid(spawn({builder, "build-llama"}, SIGTERM, [] {}), nullptr, 0);
  if (!is_file(program()))
    throw RunError(
        "this memprof was built without llama.cpp; `./dev build`, or CMake's target memprof-llama, "
        "adds it");
}

}  // namespace

OutlineFile::OutlineFile(const Gguf& gguf) : file_(memfd_create("gguf", MFD_CLOEXEC)) {
  const auto [header, length] = outline_of(gguf);
  if (!file_ || !write_all(file_.get(), header) || ftruncate(file_.get(), length) != 0)
    throw RunError(std::string("cannot hand the model's header to llama.cpp: ") +
                   std::strerror(errno));
}

std::string OutlineFile::path() const {
  return fmt::format("/proc/{}/fd/{}", getpid(), file_.get());
}

Library::Library(const Gpu& machine, std::function<bool()> should_stop)
    : should_stop_(std::move(should_stop)) {
  need_program();
  for (const Gpu& gpu : cards_in(machine)) {
    cards_.push_back({gpu.name, gpu.compute_capability, gpu.multiprocessors, gpu.capacity_bytes,
                      gpu.capacity_bytes - gpu.outside_allocator_bytes});
  }
}

Start Library::start(const Question& question) {
  const std::string text = compact_json(to_json_value(question)) + '\n';
  if (answers_.contains(text)) return answers_.at(text);
  if (!process_) {
    process_ = std::make_unique<Process>(std::vector{program().string()});
    process_->send(compact_json(to_json_value(cards_)) + '\n');
  }
  // One that does not answer is not asked again.
  std::unique_ptr<Process> asked = std::move(process_);
  asked->send(text);
  const auto deadline = std::chrono::steady_clock::now() + most_time;
  std::optional<std::string> line;
  while (!(line = asked->read_line(std::chrono::milliseconds(100)))) {
    if (should_stop_ && should_stop_()) throw Stopped();
    if (asked->ended()) throw InputError("it " + asked->finish());
    if (std::chrono::steady_clock::now() > deadline) throw InputError("it gave no answer in time");
  }
  process_ = std::move(asked);
  const auto answer = from_json_value<Start>(parse_json(*line));
  if (answer.error) throw InputError(printable(*answer.error));
  return answers_[text] = answer;
}

}  // namespace memprof::llama_cpp

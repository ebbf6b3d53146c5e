#include "models/workers/worker.hpp"

#include <fmt/format.h>

#include "base/os/installation.hpp"
#include "base/text.hpp"
#include "profile/finalise.hpp"

namespace memprof {

Worker::Worker(const DeviceChoice& device, Launch launch)
    : greeting_{.version = MEMPROF_VERSION, .device = key_of(device), .python = launch.python},
      launch_(std::move(launch)) {
  if (const auto* gpu = std::get_if<Gpu>(&device)) {
    greeting_.device = virtual_device;
    greeting_.card = describe_card(*gpu);
  }
  start();
}

std::string Worker::name() const {
  if (launch_.launcher.empty()) return "the worker";
  // Its arguments may hold a token, and this goes into the profile.
  return "the worker's launcher " + in_quotes(launch_.launcher[0]);
}

void Worker::start() {
  std::vector<std::string> command = launch_.launcher;
  command.push_back(launch_.program.empty() ? worker_path() : launch_.program);
  process_ = std::make_unique<Process>(
      command, launch_.launcher.empty() ? Process::Ending::kill : Process::Ending::graceful);
  process_->send(encode(greeting_));
  try {
    const Reply reply = next_reply();
    if (reply.version != greeting_.version) {
      throw InputError(fmt::format(
          "the worker is memprof {}, and the job is memprof {}; install one version at both ends",
          printable(reply.version), greeting_.version));
    }
    if (reply.refused && reply.bad_input) throw InputError(*reply.refused);
    if (reply.refused) throw DeviceUnusable(*reply.refused);
    if (!reply.ready) throw RunError("the worker did not say that it was ready");
    ready_ = *reply.ready;
  } catch (...) {
    process_.reset();
    throw;
  }
}

void Worker::skip(std::string_view text) {
  constexpr int most_shown = 3;
  if (trimmed(text).empty() || ++stray_lines_ > most_shown || !launch_.on_notice) return;
  launch_.on_notice("Ignored the launcher's output: " + in_quotes(trimmed(text)));
}

Reply Worker::next_reply() {
  while (true) {
    if (launch_.should_stop && launch_.should_stop()) throw Stopped();
    auto line = process_->read_line(std::chrono::milliseconds(100));
    if (!line && process_->ended()) throw RunError(name() + " " + process_->finish());
    if (!line) continue;
    if (!launch_.launcher.empty()) {
      // A banner need not end its line.
      const std::size_t start = line->find(reply_start);
      skip(line->substr(0, start));
      if (start == std::string::npos) continue;
      line->erase(0, start);
    }
    try {
      return decode<Reply>(*line);
    } catch (const InputError& error) {
      throw RunError(fmt::format("the worker wrote {}: {}", in_quotes(*line), error.what()));
    }
  }
}

Run Worker::run(Task task, const StepCallback& on_step) {
  if (!process_) start();
  try {
    task.number = ++tasks_sent_;
    process_->send(encode(task));
    while (true) {
      Reply reply = next_reply();
      if (reply.ready || (reply.run && reply.task != task.number)) {
        process_.reset();
        throw InputError(name() +
                         " started several workers, whose answers would mix; have it start one, "
                         "as with `srun -n1`");
      }
      if (reply.step && on_step) on_step(*reply.step);
      if (reply.refused) throw InputError(*reply.refused);
      if (reply.counts) counts_ = reply.counts;
      if (!reply.run) continue;
      // A failure may have left the device in any state.
      if (reply.run->status == Status::failed) process_.reset();
      return std::move(*reply.run);
    }
  } catch (const RunError& error) {
    process_.reset();
    const std::string lost = launch_.launcher.empty() ? "" : "the connection was lost: ";
    Run run{.device = ready_.device,
            .workload = task.workload,
            .status = Status::failed,
            .error = lost + error.what()};
    forget_memory(run, "the run failed");
    return run;
  }
}

}  // namespace memprof

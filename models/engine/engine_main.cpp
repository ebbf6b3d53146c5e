// memprof-engine: the half of a worker that links LibTorch. It answers tasks until its input ends.
#include <poll.h>
#include <unistd.h>

#include <cstdio>
#include <fstream>
#include <iostream>
#include <thread>

#include "base/files.hpp"
#include "models/engine/device.hpp"
#include "models/engine/runner.hpp"
#include "models/workers/protocol.hpp"

namespace memprof::runner {
namespace {

std::string identity_of(const std::string& device_name) {
  // A host's name need not be unique, and containers on one host share its processor.
  std::string identity;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> identity;
  return device_name.starts_with("cuda") ? uuid_of(c10::Device(device_name)) : identity;
}

/// Through ssh no signal comes when the job ends; the connection just closes.
void exit_when_unheard(int replies) {
  std::thread([replies] {
    pollfd watched{.fd = replies, .events = 0};
    while (poll(&watched, 1, -1) < 0 && errno == EINTR) {
    }
    _exit(3);
  }).detach();
}

void serve(const std::string& device_name, int replies) {
  const auto reply = [replies](const Reply& message) {
    if (!write_all(replies, encode(message))) _exit(3);
  };
  if (const auto reason = why_unusable(device_name)) {
    reply({.refused = reason});
    return;
  }
  Runner runner(device_name, [&](const std::string& step) { reply({.step = step}); });
  Ready ready = runner.ready();
  ready.identity = identity_of(device_name);
  reply({.ready = ready});
  for (std::string line; std::getline(std::cin, line);) {
    const auto task = decode<Task>(line);
    Reply answer = runner.answer(task);
    answer.task = task.number;
    reply(answer);
  }
}

}  // namespace
}  // namespace memprof::runner

int main(int argc, char** argv) {
  if (argc != 2) {
    std::fputs("memprof-engine is started by memprof-worker.\n", stderr);
    return 2;
  }
  // Whatever a library prints must not land among the replies.
  const int replies = dup(STDOUT_FILENO);
  dup2(STDERR_FILENO, STDOUT_FILENO);
  try {
    memprof::runner::exit_when_unheard(replies);
    memprof::runner::serve(argv[1], replies);
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", memprof::runner::first_line(error).c_str());
    return 3;
  }
}

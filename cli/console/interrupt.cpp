#include "cli/console/interrupt.hpp"

#include <atomic>
#include <csignal>
#include <initializer_list>

namespace memprof::cli {
namespace {

std::atomic<int> caught;

}  // namespace

void catch_interrupts() {
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    if (std::signal(number, [](int signal) { caught = signal; }) == SIG_IGN) {
      std::signal(number, SIG_IGN);
    }
  }
}

bool interrupted() { return caught != 0; }

void pass_on_interrupt() {
  if (!interrupted()) return;
  std::signal(caught, SIG_DFL);
  std::raise(caught);
}

}  // namespace memprof::cli

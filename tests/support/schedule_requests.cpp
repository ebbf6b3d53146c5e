// Reads a policy and then requests, each with the step before which it comes. Prints every batch.
#include <iostream>

#include "models/traffic/scheduler.hpp"

int main() {
  using namespace memprof::traffic;
  Policy policy;
  std::int64_t prefix = 0;
  std::cin >> policy.step_tokens >> policy.sequences >> policy.block_tokens >> policy.blocks >>
      policy.caches_prefixes >> prefix;
  std::deque<std::pair<std::int64_t, Sequence>> requests;
  Sequence read;
  for (std::int64_t step = 0; std::cin >> step >> read.asked.prompt >> read.asked.reply;)
    requests.emplace_back(step, read);

  Scheduler scheduler(policy, prefix);
  Batch running;
  Batch next;
  auto coming = requests.begin();
  for (std::int64_t step = 0;
       coming != requests.end() || scheduler.running() + scheduler.waiting() > 0; ++step) {
    for (; coming != requests.end() && coming->first == step; ++coming)
      scheduler.add(coming->second);
    scheduler.schedule(next);
    scheduler.finish(running);
    running = next;
    std::cout << next.decodes + next.prompts << ' ' << next.decodes + next.prompt_tokens << ' '
              << next.preemptions << '\n';
  }
}

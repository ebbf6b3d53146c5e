// A server whose lines test_stacks.py looks for, by the comments at their ends.
//
//   leaky_server THREADS REQUESTS [leak] [fp32] [snapshot]
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>

#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "memprof/profiler.hpp"

namespace {

constexpr std::int64_t width = 1024;
constexpr std::int64_t vocabulary = 32000;
constexpr std::int64_t tokens = 512;
constexpr std::int64_t rows_logged = 16;

struct Server {
  std::set<std::string> faults;
  at::Tensor head;
  std::mutex mutex;
  std::vector<at::Tensor> log;

  void answer() {
    const memprof::Phase phase("request", tokens);
    at::Tensor logits = at::empty({tokens, width}, head.options()).matmul(head);  // logits
    if (faults.contains("fp32")) logits = logits.to(at::kFloat);                  // widened
    if (!faults.contains("leak")) return;
    const at::Tensor kept = logits.narrow(0, 0, rows_logged).clone();  // kept
    const std::scoped_lock lock(mutex);
    log.push_back(kept);
  }
};

}  // namespace

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  if (argc < 3) return 2;
  Server server{.faults = {argv + 3, argv + argc}};
  memprof::Profiler profiler(
      {.label = "server",
       .save_path = "profile.json",
       .torch_snapshot_path = server.faults.contains("snapshot") ? "snapshot.pickle" : ""});
  server.head = at::empty({width, vocabulary}, at::device(at::kCUDA).dtype(at::kHalf));  // head
  profiler.tag(server.head, memprof::Category::weights);
  std::vector<std::thread> threads(std::stoi(argv[1]));
  for (std::thread& thread : threads) {
    thread = std::thread([&] {
      for (int left = std::stoi(argv[2]); left > 0; --left) server.answer();
    });
  }
  for (std::thread& thread : threads) thread.join();
  profiler.finish();
}

// A server with one chosen fault, for tests/e2e/exec/test_library.py. It saves to server.json.
//
//   toy_server SCENARIO cpu|cuda
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>

#include <memprof/profiler.hpp>
#include <sstream>

namespace {

using namespace memprof;

constexpr std::int64_t mib = 1 << 20;
constexpr int requests = 400;

class Server {
 public:
  explicit Server(c10::Device device) : device_(device) {}

  void serve(const std::string& scenario, int request) {
    const Phase phase("request", 1);
    std::int64_t scratch_bytes = 8 * mib;
    if (scenario == "load") scratch_bytes += request / 40 * mib;
    // Every so often a size that no cached block can hold, so the smaller ones lie unused.
    if (scenario == "fragmentation") scratch_bytes = (200 + request / 100 * 2) * mib;
    const at::Tensor scratch = take(scratch_bytes);
    if (scenario == "leak") {
      const Region region("logging");
      kept_.push_back(take(mib / 4));
    }
    if (scenario == "cache") {
      const Scope scope(Category::kv_cache);
      kept_.push_back(take(mib / 4));
    }
  }

  /// Fills the card with 4 MiB tensors. With `holes`, frees every other one. Then asks for 64 MiB.
  void exhaust(bool holes, std::int64_t count) {
    const Phase phase("prefill");
    {
      const Region region("cache");
      const Scope scope(Category::kv_cache);
      for (std::int64_t i = 0; i < count; ++i) kept_.push_back(take(4 * mib));
    }
    for (std::size_t i = 1; holes && i < kept_.size(); i += 2) kept_[i].reset();
    take(device_.is_cpu() ? std::int64_t{1} << 60 : 64 * mib);
  }

  /// A size takes a tensor, and -N frees the Nth that was taken.
  void follow(const std::string& plan) {
    std::istringstream steps(plan);
    for (std::int64_t step = 0; steps >> step;) {
      if (step > 0) kept_.push_back(take(step));
      if (step < 0) kept_.at(-step - 1).reset();
    }
  }

 private:
  at::Tensor take(std::int64_t bytes) const {
    return at::empty({bytes}, at::device(device_).dtype(at::kByte));
  }

  c10::Device device_;
  std::vector<at::Tensor> kept_;
};

}  // namespace

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): dying of one is a scenario
  if (argc != 3) return 2;
  const std::string scenario = argv[1];
  ProfilerOptions options{.device = c10::Device(argv[2]), .label = "toy"};
  // These are for the trend, which is all that there is without stacks.
  options.stacks = scenario != "leak" && scenario != "cache";
  if (!scenario.starts_with("oom")) options.save_path = "server.json";
  if (scenario == "forever") options.save_interval = std::chrono::milliseconds(20);
  if (scenario == "snapshot") options.torch_snapshot_path = "snapshot.pickle";
  const Profiler profiler(options);
  Server server(options.device);
  if (scenario.starts_with("plan ")) {
    server.follow(scenario.substr(5));
    return 0;
  }
  if (scenario.starts_with("oom")) server.exhaust(scenario == "oom-holes", 100);
  for (int request = 0; request < requests || scenario == "forever";
       request += request < requests ? 1 : 0) {
    server.serve(scenario, request);
  }
}

// Run above the virtual GPU by overhead.py. For each count on stdin, it prints one JSON line.
//
//   overhead_bench none|hook|memprof|stacks|history   decodes that many tokens of Phi-3
//   overhead_bench memory                             makes that many events, and reports the heap
#include <ATen/ops/empty.h>
#include <c10/core/InferenceMode.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <malloc.h>

#include <chrono>
#include <iostream>

#include "capture/torch/torch_history.hpp"
#include "memprof/profiler.hpp"
#include "models/engine/device.hpp"
#include "models/engine/generation.hpp"
#include "models/formats/source.hpp"

namespace memprof {
namespace {

/// An allocation and its release are one event each.
std::int64_t events_so_far() {
  const auto counts = c10::cuda::CUDACachingAllocator::getDeviceStats(0).allocation[0];
  return counts.allocated + counts.freed;
}

void time_decode(const std::string& recorder, c10::Device device) {
  std::optional<Profiler> profiler;
  std::optional<capture::TorchHistory> history;
  if (recorder == "memprof" || recorder == "stacks")
    profiler.emplace(ProfilerOptions{.stacks = recorder == "stacks"});
  if (recorder == "hook")
    c10::cuda::CUDACachingAllocator::attachAllocatorTraceTracker([](const auto&) {});
  if (recorder == "history") history.emplace();
  const ModelSpec spec = load_model_source("phi3", Weights::synthetic).spec;
  const decoder::Decoder model(spec, {.device = device, .dtype = Dtype::fp16, .has_values = false});
  for (std::int64_t tokens = 0; std::cin >> tokens;) {
    runner::Generation generation(model, {.context = 12 + tokens, .new_tokens = tokens},
                                  spec.vocabulary(), device);
    generation.prefill();
    const std::int64_t events = events_so_far();
    const auto start = std::chrono::steady_clock::now();
    {
      const Phase phase("decode", tokens);
      generation.decode();
    }
    const std::chrono::duration<double, std::nano> elapsed =
        std::chrono::steady_clock::now() - start;
    std::cout << R"({"ns_per_event": )"
              << elapsed.count() / static_cast<double>(events_so_far() - events) << "}\n"
              << std::flush;
  }
}

void watch_heap(c10::Device device) {
  const Profiler profiler;
  for (std::int64_t events = 0; std::cin >> events;) {
    while (events_so_far() < events) {
      const Phase phase("step", 1);
      const Region region("layers.0");
      for (int i = 1; i <= 50; ++i) at::empty({i * 100}, device);
    }
    const auto heap = mallinfo2();
    std::cout << R"({"heap_bytes": )" << heap.uordblks + heap.hblkhd << "}\n" << std::flush;
  }
}

}  // namespace
}  // namespace memprof

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  if (argc != 2) return 2;
  const c10::InferenceMode inference;
  const c10::Device device = memprof::runner::open_device("cuda:0");
  const std::string mode = argv[1];
  mode == "memory" ? memprof::watch_heap(device) : memprof::time_decode(mode, device);
}

// The Profiler without LibTorch. It runs on the virtual GPU's own events, and again on CUPTI's.
#include <cuda_runtime_api.h>
#include <gmock/gmock.h>

#include <memprof/profiler.hpp>

namespace memprof {
namespace {

constexpr std::int64_t mib = 1 << 20;

struct Buffer {
  explicit Buffer(std::int64_t bytes) {
    EXPECT_EQ(cudaMalloc(reinterpret_cast<void**>(&start), bytes), cudaSuccess);
  }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() { cudaFree(start); }

  char* start = nullptr;
};

Split split_of(const Run& run) { return run.memory.at_peak.value_or(Split{}); }

TEST(CudaProfiler, AdoptsWhatIsTaggedFromBeforeItStarted) {
  {
    const Buffer early(8 * mib);
    Profiler profiler;
    profiler.tag(early.start + 2 * mib, 6 * mib, Category::weights);
    EXPECT_EQ(profiler.stats().live[Category::weights], 6 * mib);
    EXPECT_EQ(profiler.stats().peak_bytes, 8 * mib);
  }
  EXPECT_EQ(Profiler().stats().live.total(), 0);
}

TEST(CudaProfiler, ScopesAndPhasesLabelCudasOwnCalls) {
  Profiler profiler;
  std::optional<Buffer> weights;
  {
    const Scope scope(Category::weights);
    weights.emplace(64 * mib);
  }
  for (int step = 1; step <= 3; ++step) {
    const Phase phase("decode", 1);
    const Region region("layers.7");
    const Buffer hidden(4 * mib * step);
  }
  const memprof::Run run = profiler.finish().runs[0];
  EXPECT_EQ(split_of(run), (Split{{64 * mib, 0, 12 * mib, 0, 0}}));
  EXPECT_EQ(run.memory.peak_allocated_bytes, 76 * mib);
  EXPECT_EQ(run.memory.groups_at_peak[1].module, "layers.*");
  EXPECT_EQ(run.phases.at(0).repetitions, 3);
}

TEST(CudaProfiler, ATagOfAPartEndsWithItsBuffer) {
  Profiler profiler;
  {
    const Buffer model(10 * mib);
    profiler.tag(model.start + mib, 2 * mib, Category::kv_cache);
    profiler.tag(model.start + 2 * mib, 100 * mib, Category::weights);
    const int on_host = 0;
    profiler.tag(&on_host, sizeof on_host, Category::weights);
    profiler.tag(nullptr, mib, Category::weights);
  }
  EXPECT_EQ(profiler.stats().live.total(), 0);
  EXPECT_EQ(split_of(profiler.finish().runs[0]), (Split{{8 * mib, mib, 0, 0, mib}}));
}

TEST(CudaProfiler, AnArenaCountsByItsBlocks) {
  Profiler profiler;
  {
    std::optional<Buffer> arena;
    {
      const Phase phase("load");
      arena.emplace(100 * mib);
    }
    const Phase phase("prefill");
    arena_allocate(arena->start, 10 * mib);
    arena_allocate(arena->start + 10 * mib, 20 * mib);
    arena_free(arena->start);
    // It ends the second, which the engine never freed.
    arena_allocate(arena->start + 15 * mib, mib);
    EXPECT_EQ(profiler.stats().live.total(), mib);
  }
  EXPECT_EQ(profiler.stats().live.total(), 0);
  const memprof::Run run = profiler.finish().runs[0];
  EXPECT_EQ(split_of(run), (Split{{0, 0, 30 * mib, 0, 0}}));
  EXPECT_EQ(run.memory.activations_bytes, 30 * mib);
  EXPECT_EQ(run.memory.peak_allocated_bytes, 100 * mib);
  EXPECT_EQ(run.phases.at(0).peak_bytes, 0);
  for (const TimelinePoint& point : run.timeline) EXPECT_LE(point.peak.total(), 30 * mib);
}

TEST(CudaProfiler, ANewArenaHidesNoEarlierPeak) {
  Profiler profiler;
  const Buffer weights(8 * mib);
  {
    const Phase phase("load");
    const Buffer staging(40 * mib);
  }
  const Buffer arena(100 * mib);
  arena_allocate(arena.start, mib);
  const memprof::Run run = profiler.finish().runs[0];
  EXPECT_EQ(split_of(run), (Split{{0, 0, 40 * mib, 0, 8 * mib}}));
  EXPECT_EQ(run.memory.peak_phase, "load");
}

TEST(CudaProfiler, EachCardHasItsOwn) {
  const Profiler first({.device = 0});
  const Profiler second({.device = 1});
  cudaSetDevice(1);
  const Buffer buffer(4 * mib);
  cudaSetDevice(0);
  EXPECT_EQ(first.stats().peak_bytes, 0);
  EXPECT_EQ(second.stats().peak_bytes, 4 * mib);
  EXPECT_THROW(Profiler({.device = 1}), InputError);
  EXPECT_THROW(Profiler({.device = 2}), InputError);
}

TEST(CudaProfiler, SavesAPostMortem) {
  const std::filesystem::path path =
      std::filesystem::path(testing::TempDir()) / ("oom-" + std::to_string(getpid()) + ".json");
  const Profiler profiler({.post_mortem_path = path});
  const Buffer held(1024 * mib);
  void* pointer = nullptr;
  EXPECT_EQ(cudaMalloc(&pointer, 14'000 * mib), cudaErrorMemoryAllocation);
  const OutOfMemory failure = Profile::load(path).runs[0].out_of_memory.value_or(OutOfMemory{});
  std::filesystem::remove(path);
  EXPECT_EQ(failure.request_bytes, 14'000 * mib);
  EXPECT_EQ(failure.cause, Shortage::demand);
  EXPECT_EQ(failure.largest_tensors.at(0).bytes, 1024 * mib);
}

TEST(CudaProfiler, APoolGivesWayWhenTheCardRunsShort) {
  Profiler profiler;
  cudaMemPool_t pool = nullptr;
  std::uint64_t threshold = UINT64_MAX;
  cudaDeviceGetDefaultMemPool(&pool, 0);
  cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &threshold);
  void* pointer = nullptr;
  ASSERT_EQ(cudaMallocAsync(&pointer, 10'240 * mib, nullptr), cudaSuccess);
  cudaFreeAsync(pointer, nullptr);
  const Buffer large(8192 * mib);
  const memprof::Run run = profiler.finish().runs[0];
  EXPECT_EQ(run.status, Status::ok);
  EXPECT_EQ(run.memory.peak_reserved_bytes, 10'240 * mib);
}

}  // namespace
}  // namespace memprof

// The public API. The CUDA cases run above the virtual GPU, and on a real one under gpu-check.
#include "memprof/profiler.hpp"

#include <ATen/core/Tensor.h>
#include <ATen/cuda/CUDAContextLight.h>
#include <ATen/ops/empty.h>
#include <c10/cuda/CUDACachingAllocator.h>

#include <thread>

#include "tests/support/helpers.hpp"
#include "virtual_gpu/control.hpp"

namespace memprof {
namespace {

class OnEachDevice : public ::testing::TestWithParam<c10::DeviceType> {
 protected:
  void SetUp() override {
    if (GetParam() != at::kCUDA) return;
    if (c10::cuda::device_count() == 0) GTEST_SKIP() << "no GPU";
    at::cuda::clearCublasWorkspaces();
  }
  static at::Tensor bytes(std::int64_t count) {
    return at::empty({count}, at::device(GetParam()).dtype(at::kByte));
  }
};

TEST_P(OnEachDevice, SplitsThePeakByWhereTensorsWereAllocated) {
  Profiler profiler({.device = GetParam(), .label = "test"});
  const at::Tensor loose = bytes(1);
  at::Tensor weights;
  at::Tensor cache;
  {
    const Scope scope(Category::weights);
    weights = bytes(5000);
  }
  for (const char* layer : {"layers.0", "layers.1"}) {
    const Phase phase("prefill", 7);
    const Region outer(layer);
    const Region inner("mlp");
    const at::Tensor temporary = bytes(900);
    const Scope scope(Category::kv_cache);
    cache = bytes(30);
  }
  const memprof::Run run = profiler.finish().runs.at(0);

  EXPECT_EQ(run.memory.at_peak, (Split{{5000, 60, 900, 0, 1}}));
  EXPECT_EQ(run.memory.peak_bytes, 5961);
  EXPECT_EQ(run.memory.kv_cache_bytes, 30);
  EXPECT_EQ(run.memory.peak_phase, "prefill");
  EXPECT_EQ(run.memory.groups_at_peak.at(1).module, "layers.*.mlp");
  EXPECT_EQ(run.phases.at(0).tokens, 14);
  EXPECT_EQ(run.phases.at(0).repetitions, 2);
}

TEST_P(OnEachDevice, ATagMovesAViewsWholeStorage) {
  Profiler profiler({.device = GetParam()});
  const at::Tensor cache = bytes(800);
  profiler.tag(cache.narrow(0, 100, 1), Category::kv_cache);
  profiler.tag(at::Tensor(), Category::weights);
  EXPECT_EQ(profiler.finish().runs[0].memory.at_peak, (Split{{0, 800, 0, 0, 0}}));
}

TEST_P(OnEachDevice, ARoleCountsTowardsItsCategory) {
  Profiler profiler({.device = GetParam()});
  const at::Tensor frozen = bytes(1000);
  const at::Tensor adapter = bytes(100);
  profiler.tag(frozen, Category::weights);
  profiler.tag({adapter}, Role::trainable_weights);
  const Scope scope(Role::saved_activations);
  const at::Tensor saved = bytes(30);
  const at::Tensor gradient = bytes(100);
  profiler.tag(gradient, Role::gradients);
  const Memory memory = profiler.finish().runs[0].memory;
  EXPECT_EQ(memory.at_peak, (Split{{1100, 0, 30, 0, 100}}));
  EXPECT_EQ(memory.roles_at_peak,
            (RoleBytes{{"weights", 1100}, {"saved_activations", 30}, {"gradients", 100}}));
  EXPECT_EQ(memory.trainable_weights_bytes, 100);
  EXPECT_EQ(memory.gradients_bytes, 100);
}

TEST_P(OnEachDevice, ScopesBelongToTheirThread) {
  Profiler profiler({.device = GetParam()});
  const Scope scope(Category::weights);
  std::jthread([] { bytes(64); }).join();
  EXPECT_EQ(profiler.finish().runs[0].memory.at_peak, (Split{{0, 0, 0, 0, 64}}));
}

TEST_P(OnEachDevice, OneProfilerAtATime) {
  Profiler first({.device = GetParam()});
  EXPECT_INPUT_ERROR(Profiler({.device = GetParam()}), "another Profiler");
  const Phase outlives_it("old");
  first.finish();
  EXPECT_TRUE(Profiler({.device = GetParam()}).finish().runs[0].phases.empty());
}

INSTANTIATE_TEST_SUITE_P(Profiler, OnEachDevice, ::testing::Values(at::kCPU, at::kCUDA));

class OnCuda : public OnEachDevice {};

TEST_P(OnCuda, CountsTensorsThatAlreadyExist) {
  const at::Tensor earlier = bytes(1234);
  Profiler profiler;
  profiler.tag(earlier, Category::weights);
  EXPECT_EQ(profiler.finish().runs[0].memory.weights_bytes, 1234);
}

TEST_P(OnCuda, TellsAWorkspaceFromAnActivationOfTheSameSize) {
  Profiler profiler;
  const auto size = static_cast<std::int64_t>(at::cuda::getChosenWorkspaceSize());
  const Phase phase("step");
  const at::Tensor lookalike = bytes(size);
  const at::Tensor square = at::empty({8, 8}, at::kCUDA);
  square.mm(square);
  const Memory memory = profiler.finish().runs[0].memory;
  EXPECT_GE(memory.at_peak.value()[Category::workspace], size);
  EXPECT_EQ(memory.activations_bytes, size + 512);
}

TEST_P(OnCuda, AnActivationThatComesAndGoesLikeAWorkspaceIsStillOne) {
  Profiler profiler;
  const auto size = static_cast<std::int64_t>(at::cuda::getChosenWorkspaceSize());
  const Phase phase("step");
  bytes(size);
  EXPECT_EQ(profiler.finish().runs[0].memory.at_peak, (Split{{0, 0, size, 0, 0}}));
}

TEST_P(OnCuda, TheWorkspaceOfALayerWithABiasIsNoActivation) {
  Profiler profiler;
  const Phase phase("step");
  const at::Tensor square = at::empty({8, 8}, at::kCUDA);
  at::empty({8}, at::kCUDA).addmm(square, square);
  const Memory memory = profiler.finish().runs[0].memory;
  EXPECT_GT(memory.at_peak.value()[Category::workspace], 0);
  EXPECT_EQ(memory.activations_bytes, 256 + 32 + 256);
}

TEST_P(OnCuda, RecordsTheRequestThatFailed) {
  Profiler profiler;
  const Phase phase("decode");
  EXPECT_THROW(bytes(std::int64_t{1} << 40), c10::OutOfMemoryError);
  const memprof::Run run = profiler.finish().runs[0];
  EXPECT_EQ(run.status, Status::out_of_memory);
  EXPECT_EQ(run.out_of_memory.value().phase, "decode");
  EXPECT_EQ(run.out_of_memory.value().request_bytes, std::int64_t{1} << 40);
}

TEST_P(OnCuda, WarnsWhenTheProgramResetsThePeaks) {
  Profiler profiler;
  bytes(1 << 20);
  c10::cuda::CUDACachingAllocator::resetPeakStats(0);
  EXPECT_THAT(profiler.finish().runs[0].findings,
              ::testing::Contains(::testing::Field(&Finding::text, ::testing::HasSubstr("reset"))));
}

INSTANTIATE_TEST_SUITE_P(Profiler, OnCuda, ::testing::Values(at::kCUDA));

TEST(VirtualGpu, AReadBackGetsZerosAndAWarning) {
  if (virtual_gpu::control() == nullptr) GTEST_SKIP() << "not above the virtual GPU";
  Profiler profiler;
  EXPECT_EQ(at::empty({}, at::kCUDA).fill_(5).item<float>(), 0);
  const memprof::Run run = profiler.finish().runs[0];
  EXPECT_EQ(run.device.kind, DeviceKind::virtual_gpu);
  EXPECT_THAT(run.findings.at(0).text, ::testing::HasSubstr("may be wrong"));
}

}  // namespace
}  // namespace memprof

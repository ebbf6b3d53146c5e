#include "models/runtimes/runtime.hpp"

#include "tests/support/helpers.hpp"

namespace memprof {
namespace {

using ::testing::ElementsAre;

TEST(LoadedModel, DefaultContextsEndAtTheLimitOr32k) {
  EXPECT_THAT(default_contexts(4096, 32), ElementsAre(128, 256, 512, 1024, 2048, 4096));
  EXPECT_THAT(default_contexts(131072, 32), ElementsAre(1024, 2048, 4096, 8192, 16384, 32768));
  EXPECT_THAT(default_contexts(1024, 32), ElementsAre(64, 128, 256, 512, 1024));
  EXPECT_THAT(default_contexts(3000, 600), ElementsAre(1024, 2048, 3000));
}

TEST(LoadedModel, SweepsEachCombinationOnce) {
  const auto plan = load_model({.model = "phi3",
                                .dtypes = {Dtype::int8, Dtype::fp16, Dtype::int8},
                                .contexts = {1024, 512, 1024},
                                .batches = {1, 8}});
  ASSERT_EQ(plan->workloads.size(), 8);
  EXPECT_EQ(plan->workloads[0].dtype, Dtype::int8);
  EXPECT_EQ(plan->workloads[0].context, 512);
}

TEST(LoadedModel, AutoIsTheCheckpointsDtype) {
  EXPECT_EQ(load_model({.model = "phi3"})->workloads[0].dtype, Dtype::bf16);
  EXPECT_EQ(load_model({.model = "gpt-oss-20b"})->workloads[0].dtype, Dtype::stored);
}

TEST(LoadedModel, SaysWhenItSetsAStoredFormatAside) {
  EXPECT_THAT(load_model({.model = "gpt-oss-20b", .dtypes = {Dtype::bf16}})->notes,
              ElementsAre(::testing::HasSubstr("stored as MXFP4")));
}

TEST(LoadedModel, StoredFormatsAndShardsNeedAVirtualGpu) {
  EXPECT_INPUT_ERROR(load_model({.model = "gpt-oss-20b", .device = "cpu"}), "MXFP4, which only a");
  EXPECT_INPUT_ERROR(load_model({.model = "gpt-oss-20b", .weights = Weights::real}), "MXFP4");
  EXPECT_INPUT_ERROR(load_model({.model = "phi3", .dtypes = {Dtype::stored}}), "this has none");
  EXPECT_INPUT_ERROR(load_model({.model = "phi3", .device = "cuda", .options = {.tp = 2}}),
                     "use --gpu");
  EXPECT_INPUT_ERROR(load_model({.model = "phi3", .options = {.tp = 0}}), "--tp is 0");
}

TEST(LoadedModel, WhatIsAlreadySoIsNotProposed) {
  const auto model = load_model({.model = "phi3",
                                 .dtypes = {Dtype::int4},
                                 .contexts = {64},
                                 .options = {.runtime = Runtime::server,
                                             .kv_dtype = KvDtype::fp8,
                                             .allocator = Allocator::expandable}});
  EXPECT_THAT(
      model->changes({.device = {.kind = DeviceKind::cuda}, .workload = model->workloads[0]}),
      ::testing::IsEmpty());
}

}  // namespace
}  // namespace memprof

#include "memprof/profile.hpp"

#include "hardware/catalogue.hpp"
#include "tests/support/helpers.hpp"

namespace memprof {
namespace {

std::string profile_with(const std::string& run_fields) {
  return R"({"format": "memprof.profile", "version": 1, "producer": "run", "later": [1], "runs": [
      {"id": "a", "status": "ok", "device": {"kind": "virtual", "name": "T4"})" +
         run_fields + "}]}";
}

TEST(Profile, AnAbsentOptionIsTheRuntimesDefault) {
  const Profile profile = Profile::from_json(profile_with(
      R"(, "workload": {"dtype": "int8", "batch": 1, "context": 9, "new_tokens": 1, "runtime": "server"})"));
  const RunnerOptions options = profile.runs[0].workload.value().options;
  EXPECT_EQ(options.kv_cache, KvCache::preallocated);
  EXPECT_EQ(options.prefill_chunk, 2048);
  EXPECT_EQ(options.attention, Attention::fused);
}

TEST(Profile, UnknownStaysNullThroughARoundTrip) {
  const Profile profile =
      Profile::from_json(profile_with(R"(, "memory": {"peak_bytes": 9007199254740993})"));
  const Memory memory = Profile::from_json(profile.to_json()).runs[0].memory;
  EXPECT_EQ(memory.peak_bytes, 9007199254740993);
  EXPECT_EQ(memory.weights_bytes, std::nullopt);
  EXPECT_THAT(profile.to_json(), ::testing::HasSubstr(R"("weights_bytes": null)"));
}

TEST(Profile, NamesWhatIsWrongWithAFile) {
  EXPECT_INPUT_ERROR(Profile::from_json(" \n"), "empty");
  EXPECT_INPUT_ERROR(Profile::from_json(profile_with("").substr(0, 70)), "cut short");
  EXPECT_INPUT_ERROR(Profile::from_json(std::string(100000, '[')), "nested");
  EXPECT_INPUT_ERROR(Profile::from_json("{}"), "not a profile");
  EXPECT_INPUT_ERROR(Profile::from_json(R"({"format": "memprof.profile", "version": 7})"),
                     "version 7, and this memprof reads up to version 1");
  EXPECT_INPUT_ERROR(Profile::from_json(profile_with(R"(, "memory": {"peak_bytes": "9"})")),
                     "runs[0].memory.peak_bytes must be a whole number");
}

TEST(Catalogue, HasASourceForEveryFigure) {
  EXPECT_TRUE(std::ranges::is_sorted(gpu_catalogue(), {}, &Gpu::capacity_bytes));
  for (const Gpu& gpu : gpu_catalogue()) {
    EXPECT_EQ(&find_gpu(gpu.key), &gpu);
    for (const std::string& alias : gpu.aliases) EXPECT_EQ(&find_gpu(alias), &gpu) << alias;
    for (const char* field :
         {"compute_capability", "multiprocessors", "capacity_bytes", "outside_allocator_bytes",
          "bandwidth_gb_per_s", "fp16_tflops", "fp32_tflops"}) {
      EXPECT_GT(gpu.sources.at(field).size(), 10) << gpu.key << " " << field;
    }
  }
}

TEST(Catalogue, TuringHasNoTensorCoresForBf16) {
  EXPECT_DOUBLE_EQ(catalogue_ceilings(find_gpu("T4"), Dtype::bf16).flops_per_s, 8.1e12);
  EXPECT_DOUBLE_EQ(catalogue_ceilings(find_gpu("t4"), Dtype::int8).flops_per_s, 65e12);
}

}  // namespace
}  // namespace memprof

#include "models/footprint/shard.hpp"

#include "models/formats/config.hpp"
#include "models/formats/source.hpp"
#include "tests/support/helpers.hpp"

namespace memprof {
namespace {

using ::testing::ElementsAre;

ModelSpec spec_of(const char* key) { return parse_config(find_preset(key)->config); }

/// The parameters that the ranks hold beyond the model's own, for each rank after the first.
std::int64_t replicated(const ModelSpec& model, std::int64_t ranks) {
  const std::int64_t extra =
      ranks * count_parameters(shard(model, Dtype::fp16, ranks)) - count_parameters(model);
  EXPECT_EQ(extra % (ranks - 1), 0);
  return extra / (ranks - 1);
}

TEST(Shard, DegreesDivideTheHeadsAndSplitOrCopyTheKvHeads) {
  EXPECT_THAT(tp_degrees(spec_of("llama-3.1-70b")), ElementsAre(1, 2, 4, 8, 16, 32, 64));
  // 28 heads over 4 KV heads: 7 and 14 neither divide those nor are multiples of them.
  EXPECT_THAT(tp_degrees(spec_of("qwen2.5-7b")), ElementsAre(1, 2, 4));
  EXPECT_THAT(tp_degrees(ModelSpec{}), ElementsAre(1));
  EXPECT_INPUT_ERROR(
      check_tp(spec_of("qwen2.5-7b"), Dtype::fp16, 8),
      "--tp 8 does not divide its 28 attention heads; this model takes --tp 1, 2, 4");
  EXPECT_INPUT_ERROR(check_tp(spec_of("qwen2.5-7b"), Dtype::fp16, 7), "its 4 KV heads");
}

TEST(Shard, AStoredFormatsGroupsStayWhole) {
  const ModelSpec model = parse_config(
      R"({"model_type": "qwen3_moe", "num_hidden_layers": 1, "quantization_config":
          {"quant_method": "fp8", "weight_block_size": [128, 128]}})");
  // An expert is 768 wide.
  EXPECT_THAT(tp_degrees(model), ElementsAre(1, 2));
  EXPECT_THAT(tp_degrees(model, Dtype::bf16), ElementsAre(1, 2, 4, 8, 16, 32));
  EXPECT_INPUT_ERROR(check_tp(model, Dtype::stored, 4), "whole groups of 128");
}

TEST(Shard, ReorderedInputsKeepEveryGroupsScales) {
  const auto groups = [](const std::string& reordered) {
    const ModelSpec model = parse_config(
        R"({"model_type": "llama", "num_hidden_layers": 1, "intermediate_size": 8192, "quantization_config":
        {"quant_method": "gptq", "bits": 4, "group_size": 128, "desc_act": )" +
        reordered + "}}");
    const LinearSpec output =
        std::get<AttentionSpec>(shard(model, Dtype::stored, 4).layers[0].mixer).output;
    return stored_arrays(output.storage.value_or(Storage{}), output.rows, output.columns, 2)[1]
        .shape[0];
  };
  EXPECT_EQ(groups("false"), 4096 / 128 / 4);
  EXPECT_EQ(groups("true"), 4096 / 128);
}

TEST(Shard, Mxfp4BlocksAreDealtOutWhole) {
  // 90 blocks of 32 over four ranks.
  const ModelSpec share = shard(spec_of("gpt-oss-20b"), Dtype::stored, 4);
  EXPECT_EQ(share.layers[0].experts.value().stacked.output.columns, 23 * 32);
}

TEST(Shard, TheVocabularyIsPaddedTo64) {
  EXPECT_EQ(shard(spec_of("gpt2"), Dtype::fp16, 2).vocabulary(), 50304 / 2);
}

TEST(Shard, EachKindOfLayerReplicatesOnlyWhatItMust) {
  // Norms, routers, and the biases of o_proj and of each expert's down_proj.
  EXPECT_EQ(replicated(spec_of("gpt-oss-20b"), 4), 49 * 2880 + 24 * (32 * 2881 + 2880 + 32 * 2880));
  // Norms, the projection into the latent, and routers.
  EXPECT_EQ(replicated(spec_of("deepseek-v2-lite"), 4),
            55 * 2048 + 27 * (512 + 576 * 2048) + 26 * 64 * 2048);
  // Norms, routers, and the shared expert's gate.
  EXPECT_EQ(replicated(spec_of("qwen3.5-35b-a3b"), 2),
            81 * 2048 + 10 * 2 * 256 + 30 * 128 + 40 * 257 * 2048);
}

}  // namespace
}  // namespace memprof

// Which matrices a quantization_config reaches. tests/e2e/run/test_stored.py checks their bytes.
#include "models/formats/config.hpp"
#include "tests/support/helpers.hpp"

namespace memprof {
namespace {

using ::testing::ElementsAre;
using ::testing::UnorderedElementsAre;

ModelSpec parse_quantized(const std::string& quantization, const std::string& type = "llama") {
  return parse_config(R"({"num_hidden_layers": 2, "model_type": ")" + type +
                      R"(", "quantization_config": {)" + quantization + "}}");
}

std::vector<std::string> unquantized(const std::string& quantization) {
  const ModelSpec model = parse_quantized(quantization);
  std::vector<std::string> names;
  for (const LinearSpec* linear : linears_of(model)) {
    if (!linear->storage && linear != &model.embedding) names.push_back(linear->parts[0]);
  }
  return names;
}

std::string compressed(const std::string& rest, const std::string& targets = R"("Linear")") {
  return R"("quant_method": "compressed-tensors", "format": "float-quantized", "config_groups":
            {"g": {"weights": {"strategy": "channel"}, "targets": [)" +
         targets + "]}}" + rest;
}

TEST(Quantization, AnExactNameGoesBeforeAPattern) {
  const ModelSpec model = parse_quantized(
      R"("quant_method": "compressed-tensors", "format": "pack-quantized", "config_groups": {
      "a": {"weights": {"strategy": "channel", "type": "int", "num_bits": 4}, "targets": ["re:.*proj$"]},
      "b": {"weights": {"strategy": "channel", "type": "int", "num_bits": 8}, "targets": ["model.layers.0.mlp.down_proj"]}})");
  for (const LinearSpec* linear : linears_of(model)) {
    if (!linear->parts[0].ends_with("proj")) continue;
    EXPECT_EQ(linear->storage.value_or(Storage{.bits = 0}).bits,
              linear->parts[0] == "layers.0.mlp.down_proj" ? 8 : 4);
  }
}

TEST(Quantization, EachFormatNamesWhatItLeavesAlone) {
  EXPECT_THAT(unquantized(R"("quant_method": "fp8", "modules_to_not_convert":
                             ["model.layers.0.mlp.gate", "model.layers.1.mlp.up_proj"])"),
              ElementsAre("layers.1.mlp.up_proj", "lm_head"));
  EXPECT_THAT(unquantized(R"("quant_method": "awq", "modules_to_not_convert": ["0.mlp.d"])"),
              ElementsAre("layers.0.mlp.down_proj", "lm_head"));
  EXPECT_THAT(unquantized(R"("quant_method": "gptq", "bits": 4, "lm_head": true,
                             "dynamic": {"-:.*\\.1\\..*(k|v)_proj": {}})"),
              UnorderedElementsAre("layers.1.self_attn.k_proj", "layers.1.self_attn.v_proj"));
  EXPECT_THAT(unquantized(R"("quant_method": "gptq", "bits": 4, "modules_in_block_to_quantize":
                             [["self_attn"], ["mlp.up_proj", "mlp.gate_proj"]])"),
              ElementsAre("layers.0.mlp.down_proj", "layers.1.mlp.down_proj", "lm_head"));
  EXPECT_THAT(unquantized(R"("load_in_4bit": true)"), ElementsAre("lm_head"));
  EXPECT_THAT(unquantized(R"("load_in_4bit": true, "llm_int8_skip_modules": ["o_proj"])"),
              ElementsAre("layers.0.self_attn.o_proj", "layers.1.self_attn.o_proj"));
  EXPECT_THAT(unquantized(compressed(R"(, "ignore": ["re:.*0.*up_proj$", "up_proj"])")),
              ElementsAre("layers.0.mlp.up_proj"));
  EXPECT_THAT(
      unquantized(R"("quant_algo": "NVFP4", "ignore": ["model.layers.1.mlp.u*", "*0.mlp"])"),
      UnorderedElementsAre("layers.0.mlp.gate_proj", "layers.0.mlp.up_proj",
                           "layers.0.mlp.down_proj", "layers.1.mlp.up_proj", "lm_head"));
  EXPECT_THAT(
      unquantized(R"("quant_method": "fbgemm_fp8", "modules_to_not_convert": ["0.mlp.up_proj"])"),
      ElementsAre("layers.0.mlp.up_proj", "lm_head"));
  EXPECT_THAT(unquantized(R"("quant_method": "gptq", "bits": 4, "dynamic": {"lm_head": {}})"),
              ElementsAre("lm_head"));
}

TEST(Quantization, ModelOptMayListAFormatForEachModule) {
  const ModelSpec model = parse_quantized(
      R"("quant_algo": "MIXED_PRECISION", "kv_cache_quant_algo": "FP8", "quantized_layers": {
      "model.layers.0.mlp": {"quant_algo": "NVFP4"}, "lm_head": {"quant_algo": "MXFP8"}})");
  EXPECT_TRUE(model.stored.value_or(StoredFormat{}).fp8_cache);
  for (const LinearSpec* linear : linears_of(model)) {
    const std::string& name = linear->parts[0];
    const int bits = name.starts_with("layers.0.mlp") ? 4 : name == "lm_head" ? 8 : 0;
    EXPECT_EQ(linear->storage.value_or(Storage{.bits = 0}).bits, bits) << name;
  }
}

TEST(Quantization, RefusesByNameWhatItDoesNotKnow) {
  EXPECT_INPUT_ERROR(parse_quantized(R"("quant_method": "hqq")"), R"(quant_method "hqq")");
  EXPECT_INPUT_ERROR(parse_quantized(R"("quant_method": "fp8", "novelty": 3)"), "novelty 3");
  EXPECT_INPUT_ERROR(parse_quantized(R"("quant_method": "awq", "version": "gemv")"),
                     R"(version "gemv")");
  EXPECT_INPUT_ERROR(parse_quantized(R"("quant_method": "gptq", "bits": 5)"), "bits 5");
  EXPECT_INPUT_ERROR(
      parse_quantized(R"("quant_method": "gptq", "bits": 4, "dynamic": {"+:.*": {"bits": 8}})"),
      "dynamic.+:.*");
  EXPECT_INPUT_ERROR(parse_quantized(R"("load_in_8bit": true, "llm_int8_has_fp16_weight": true)"),
                     "llm_int8_has_fp16_weight");
  EXPECT_INPUT_ERROR(parse_quantized(compressed(R"(, "kv_cache_scheme": {"num_bits": 4})")),
                     "kv_cache_scheme");
  EXPECT_INPUT_ERROR(parse_quantized(R"("quant_algo": "INT4_AWQ")"), R"(quant_algo "INT4_AWQ")");
  EXPECT_INPUT_ERROR(
      parse_quantized(compressed(R"(, "sparsity_config": {"format": "sparse-24-bitmask"})")),
      "sparse-24-bitmask");
  EXPECT_INPUT_ERROR(parse_quantized(compressed(R"(, "ignore": ["re:(a"])")),
                     R"(the pattern "(a")");
}

TEST(Quantization, RefusesWhereTheTensorsWouldBeAGuess) {
  EXPECT_INPUT_ERROR(parse_quantized(R"("quant_method": "mxfp4")"), R"("mxfp4" for llama)");
  EXPECT_INPUT_ERROR(parse_quantized(R"("load_in_4bit": true)", "mixtral"), "with experts");
  EXPECT_INPUT_ERROR(parse_quantized(compressed(""), "gemma"), "a head tied to it");
  EXPECT_INPUT_ERROR(parse_quantized(compressed("", R"("Embedding")")), "targets");
  EXPECT_INPUT_ERROR(parse_quantized(compressed("", R"("re:visual.*")")), "leaves every matrix");
  EXPECT_INPUT_ERROR(parse_quantized(R"("quant_method": "awq", "group_size": 100)"), "cannot pack");
  EXPECT_INPUT_ERROR(
      parse_quantized(R"("quant_method": "fp8", "ignored_layers": ["experts.5.w2"])", "mixtral"),
      "differently");
}

TEST(Quantization, APatternCannotMakeMatchingSlow) {
  EXPECT_THAT(unquantized(compressed(R"(, "ignore": ["re:(.*)*(.*)*(.*)*!", "lm_head"])")),
              ElementsAre("lm_head"));
}

}  // namespace
}  // namespace memprof

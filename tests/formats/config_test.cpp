#include "models/formats/config.hpp"

#include "models/formats/source.hpp"
#include "tests/support/helpers.hpp"

namespace memprof {
namespace {

ModelSpec parse(const std::string& type, const std::string& settings = "") {
  return parse_config(R"({"model_type": ")" + type + '"' + (settings.empty() ? "" : ", ") +
                      settings + "}");
}

std::vector<std::int64_t> windows(const ModelSpec& model) {
  std::vector<std::int64_t> all;
  all.reserve(model.layers.size());
  for (const LayerSpec& layer : model.layers) all.push_back(scoring_of(layer.mixer)->window);
  return all;
}

TEST(Config, PresetsHaveTheirPublishedSizes) {
  const auto parameters = [](const char* key) {
    return count_parameters(parse_config(find_preset(key)->config));
  };
  EXPECT_EQ(parameters("phi3"), 3'821'079'552);
  EXPECT_EQ(parameters("gpt2"), 124'439'808);
  EXPECT_EQ(parameters("tinyllama-1.1b"), 1'100'048'384);
  EXPECT_EQ(parameters("Llama-3.1-70B"), 70'553'706'496);
  EXPECT_EQ(parameters("gpt-oss-20b"), 20'914'757'184);
  EXPECT_EQ(parameters("gpt-oss-120b"), 116'829'156'672);
  EXPECT_EQ(parameters("qwen3.5-0.8b"), 752'393'024);
  EXPECT_EQ(parameters("qwen3.5-35b-a3b"), 34'660'610'688);
  EXPECT_EQ(parameters("deepseek-v2-lite"), 15'706'484'224);
  EXPECT_EQ(parameters("deepseek-v3"), 671'026'404'352);
  for (const Preset& preset : presets())
    EXPECT_TRUE(parse_config(preset.config).checkpoint_dtype) << preset.key;
}

TEST(Config, ANullWindowIsNoneAndAnAbsentOneIsTheDefault) {
  EXPECT_EQ(sliding_window(parse("mistral")), 4096);
  EXPECT_EQ(sliding_window(parse("mistral", R"("sliding_window": null)")), std::nullopt);
  EXPECT_EQ(sliding_window(parse("qwen2", R"("sliding_window": 8)")), std::nullopt);
}

TEST(Config, EachFamilyPlacesItsLocalLayers) {
  const std::string common =
      R"("num_hidden_layers": 4, "sliding_window": 8, "use_sliding_window": true, "max_window_layers": 3)";
  EXPECT_THAT(windows(parse("qwen2", common)), ::testing::ElementsAre(0, 0, 0, 8));
  EXPECT_THAT(windows(parse("qwen2_moe", common)), ::testing::ElementsAre(8, 0, 8, 0));
  EXPECT_THAT(windows(parse("gemma3_text", common + R"(, "sliding_window_pattern": 3)")),
              ::testing::ElementsAre(8, 8, 0, 8));
  EXPECT_THAT(windows(parse("gpt_oss", common)), ::testing::ElementsAre(8, 0, 8, 0));
}

TEST(Config, BothSpellingsOfRopeAgree) {
  const ModelSpec old =
      parse("llama", R"("rope_theta": 500, "rope_scaling": {"type": "linear", "factor": 4})");
  const ModelSpec modern = parse(
      "llama", R"("rope_parameters": {"rope_type": "linear", "factor": 4, "rope_theta": 500})");
  EXPECT_EQ(old.ropes[0].frequencies, modern.ropes[0].frequencies);
  EXPECT_EQ(old.ropes[0].frequencies[0], 0.25);
}

TEST(Config, YarnRaisesTheLimit) {
  EXPECT_EQ(
      parse(
          "qwen2",
          R"("rope_scaling": {"type": "yarn", "factor": 4, "original_max_position_embeddings": 32768})")
          .max_context,
      131072);
}

TEST(Config, SaysWhenItFallsBackOnDefaultSizes) {
  EXPECT_THAT(parse("llama").notes, ::testing::Contains(::testing::HasSubstr("lacks hidden_size")));
}

TEST(Config, SaysWhenTheClassIsNotTheFamilysOwn) {
  const auto noted = ::testing::Contains(::testing::HasSubstr("left out"));
  EXPECT_THAT(parse("llama", R"("architectures": ["LlamaMLAForCausalLM"])").notes, noted);
  EXPECT_THAT(parse("qwen3_moe", R"("architectures": ["Qwen3MoeForCausalLM"])").notes,
              ::testing::Not(noted));
}

TEST(Config, NamesABrokenKey) {
  EXPECT_INPUT_ERROR(parse("llama", R"("hidden_size": 0)"), "hidden_size is 0");
  EXPECT_INPUT_ERROR(parse("gpt2", R"("n_layer": "12")"), "n_layer must be a whole number");
  EXPECT_INPUT_ERROR(parse("llama", R"("vocab_size": Infinity)"),
                     "vocab_size must be a whole number");
  EXPECT_INPUT_ERROR(parse("llama", R"("num_hidden_layers": 1e9)"), "from 1 to 512");
  EXPECT_INPUT_ERROR(parse("llama", R"("num_key_value_heads": 5)"), "must divide");
  EXPECT_INPUT_ERROR(parse("gemma2", R"("layer_types": ["full_attention"])"), "one for each layer");
  EXPECT_INPUT_ERROR(parse("deepseek_v3", R"("n_group": 7)"), "n_group (7) must divide");
  EXPECT_INPUT_ERROR(parse("qwen3_next", R"("linear_num_key_heads": 5)"), "must divide");
  EXPECT_INPUT_ERROR(parse_config("{}"), "model_type is missing");
}

TEST(Config, RefusesByNameWhatItWouldGetWrong) {
  EXPECT_INPUT_ERROR(parse("mamba"), R"(model_type "mamba")");
  EXPECT_INPUT_ERROR(parse("gemma4_text"), "hidden_size_per_layer_input");
  EXPECT_INPUT_ERROR(parse("deepseek_v3", R"("index_topk": 2048)"), "index_topk");
  EXPECT_INPUT_ERROR(parse("deepseek_v3", R"("moe_layer_freq": 2)"), "moe_layer_freq");
  EXPECT_INPUT_ERROR(parse("qwen3_next", R"("attn_output_gate": false)"), "attn_output_gate");
  EXPECT_INPUT_ERROR(
      parse("llama", R"("num_hidden_layers": 1, "layer_types": ["linear_attention"])"),
      "linear_attention");
  EXPECT_INPUT_ERROR(parse("llama", R"("rope_scaling": {"rope_type": "odd"})"),
                     R"(rope_type "odd")");
  EXPECT_INPUT_ERROR(parse("llama", R"("hidden_act": "xielu")"), "xielu");
  EXPECT_INPUT_ERROR(parse("llama", R"("sliding_window": 64)"), "sliding_window");
  EXPECT_INPUT_ERROR(parse("llama", R"("kv_lora_rank": 512)"), "kv_lora_rank");
  EXPECT_INPUT_ERROR(parse("llama", R"("num_local_experts": 8)"), "num_local_experts");
  EXPECT_INPUT_ERROR(parse("gpt2", R"("add_cross_attention": true)"), "add_cross_attention");
}

}  // namespace
}  // namespace memprof

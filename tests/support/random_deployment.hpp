// Deployments drawn at random, with every setting that memprof models.
#pragma once

#include <random>

#include "models/runtimes/options.hpp"

namespace memprof::testing {

inline Deployment random_deployment(const std::string& runtime, std::mt19937& random) {
  const auto one_of = [&](std::initializer_list<std::string> words) {
    return words.begin()[random() % words.size()];
  };
  const auto number = [&](unsigned most) { return std::to_string(1 + random() % most); };
  Deployment deployment{.model =
                            one_of({"Qwen/Qwen3-8B", "/models/my model", "it's", "a$b;c", "模型"})};
  RunnerOptions& options = deployment.options;
  choose_runtime(options, runtime);
  // What is not drawn has the engine's default.
  options = runtime_of(options).flags().read({}, options).deployment.options;
  const auto option = [&](const char* key, const std::string& value) {
    if (random() % 2 == 0) set_option(options, key, value);
  };
  const auto setting = [&](const char* key, const std::string& value) {
    if (random() % 2 == 0) options.settings[key] = value;
  };
  option("prefill_chunk", number(100000));
  if (runtime == "vllm") {
    if (random() % 2 == 0) deployment.revision = one_of({"main", "refs/pr/3"});
    option("tp", number(8));
    option("max_num_seqs", number(2048));
    option("gpu_memory_utilization", number(100) + "%");
    option("kv_dtype", "fp8");
    option("enforce_eager", "");
    setting("dtype", one_of({"fp16", "bf16", "fp32"}));
    setting("quantization", one_of({"fp8", "awq_marlin", "compressed-tensors"}));
    setting("max-model-len", one_of({"auto", number(1 << 20)}));
    setting("block-size", one_of({"16", "32", "128"}));
    setting("enable-prefix-caching", one_of({"true", "false"}));
    setting("language-model-only", one_of({"true", "false"}));
    setting("VLLM_ALLOW_LONG_MAX_MODEL_LEN", "true");
    return deployment;
  }
  deployment.model_setting = one_of({"model", "hf-repo"});
  if (random() % 2 == 0) deployment.file = "model Q4.gguf";
  for (const char* key : {"ctx-size", "parallel", "batch-size", "fit-target", "fit-ctx"})
    setting(key, number(100000));
  for (const char* key : {"flash-attn", "fit"}) setting(key, one_of({"on", "off"}));
  for (const char* key : {"kv-unified", "mmproj-auto"}) setting(key, one_of({"true", "false"}));
  for (const char* key : {"cache-type-k", "cache-type-v"}) setting(key, one_of({"q8_0", "q4_0"}));
  setting("gpu-layers", one_of({"all", "0", number(99)}));
  for (const char* key : {"swa-full", "cpu-moe"}) setting(key, "true");
  for (const char* key : {"n-cpu-moe", "cache-ram", "spec-draft-n-max"}) setting(key, number(99));
  for (const char* key : {"mmproj", "spec-draft-model", "lora"})
    setting(key, one_of({"a.gguf", "my b.gguf"}));
  setting("override-tensor", R"(blk\.([0-9]|1[0-3])\.ffn_.*=CPU,exps=CUDA1)");
  setting("tensor-split", "11,12.5");
  return deployment;
}

}  // namespace memprof::testing

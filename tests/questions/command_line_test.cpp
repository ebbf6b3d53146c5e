#include "cli/request/engine_command.hpp"
#include "tests/support/helpers.hpp"
#include "tests/support/random_deployment.hpp"

namespace memprof {
namespace {

Reading reading_of(const std::string& line) {
  const cli::EngineCommand command = cli::read_command(split_words(line, "the line"));
  RunnerOptions options;
  choose_runtime(options, command.runtime->keys[0]);
  return command.runtime->flags().read(command.invocation, options);
}

TEST(CommandLine, ARandomDeploymentReadsBackEqual) {
  std::mt19937 random(31);
  for (int i = 0; i < 400; ++i) {
    const Deployment deployment =
        testing::random_deployment(i % 2 == 0 ? "vllm" : "llama.cpp", random);
    const std::string line = runtime_of(deployment.options).flags().write(deployment);
    const Reading reading = reading_of(line);
    EXPECT_THAT(reading.problems, ::testing::IsEmpty()) << line;
    EXPECT_TRUE(reading.deployment == deployment) << line;
  }
}

TEST(CommandLine, EachSpellingOfVllmsGivesTheSameDeployment) {
  const Deployment plain =
      reading_of("vllm serve m --max-model-len 32000 --tensor-parallel-size 2 --dtype float16")
          .deployment;
  EXPECT_EQ(plain.options.settings.at("max-model-len"), "32000");
  for (const char* line :
       {"vllm serve m --max_model_len=32k -tp 2 --dtype half",
        "/opt/bin/vllm serve --dtype half --max-model 32.0k -tp=4 --tensor-parallel 2 --model m",
        "A=1 uv run python3 -m vllm.entrypoints.openai.api_server --model m -tp 2 --dtype half "
        "--max-model-len 32k -O2 -pp 1",
        "docker run --gpus all -e HF_TOKEN=x vllm/vllm-openai m -tp 2 --dtype half --max-model-len "
        "32k --no-enable-lora"}) {
    const Reading reading = reading_of(line);
    EXPECT_THAT(reading.problems, ::testing::IsEmpty()) << line;
    EXPECT_TRUE(reading.deployment == plain) << line;
  }
  EXPECT_EQ(reading_of("vllm serve m --max-model-len 32K")
                .deployment.options.settings.at("max-model-len"),
            "32768");
}

TEST(CommandLine, AFlagCountsOverItsVariable) {
  const auto settings =
      reading_of("LLAMA_ARG_CTX_SIZE=512 LLAMA_ARG_N_PARALLEL=3 llama-server -m a.gguf -np 2")
          .deployment.options.settings;
  EXPECT_EQ(settings.at("ctx-size"), "512");
  EXPECT_EQ(settings.at("parallel"), "2");
}

TEST(CommandLine, VariablesExpandAsEachToolDoes) {
  const Variables known = {{"A", "1"}, {"EMPTY", ""}};
  EXPECT_EQ(cli::expanded("$A ${A} ${B:-2} ${EMPTY:-3} ${EMPTY-4}. $B $$A $", known),
            "1 1 2 3 . $B $A $");
  EXPECT_EQ(cli::expanded("$(A) $A $(B) $$(A)", known, true), "1 $A $(B) $(A)");
}

}  // namespace
}  // namespace memprof

// For tests/stack/test_command_lines.py, which holds our reading to the real engine's. It prints a
// line of JSON for each command: those on its standard input, and then so many drawn at random.
//
//   random_commands RUNTIME COUNT
#include <iostream>
#include <nlohmann/json.hpp>

#include "profile/run_fields.hpp"
#include "tests/support/random_deployment.hpp"

int main(int, char** argv) {  // NOLINT(bugprone-exception-escape)
  using namespace memprof;
  RunnerOptions options;
  choose_runtime(options, argv[1]);
  const FlagTable& flags = runtime_of(options).flags();
  const auto print = [](const std::string& line, const Deployment& deployment,
                        const Words& problems) {
    OrderedJson entry = to_json_value(Workload{.options = deployment.options});
    entry.update({{"line", line},
                  {"model", deployment.model},
                  {"revision", to_json_value(deployment.revision)},
                  {"problems", problems}});
    std::cout << compact_json(entry) << '\n';
  };
  for (std::string line; std::getline(std::cin, line);) {
    const Reading reading =
        flags.read({flags.arguments_in(split_words(line, "")).value_or(Words())}, options);
    print(line, reading.deployment, reading.problems);
  }
  std::mt19937 random(1);
  for (int count = std::stoi(argv[2]); count > 0; --count) {
    const Deployment deployment =
        testing::random_deployment(std::string(runtime_key(options)), random);
    print(flags.write(deployment), deployment, {});
  }
}

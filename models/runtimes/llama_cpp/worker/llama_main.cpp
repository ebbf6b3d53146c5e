// memprof-llama: has llama.cpp size a model for the cards that it is told of. It is a process of
// its own since llama.cpp aborts on some files. With --flags, it lists llama-server's flags.
#include <arg.h>
#include <fmt/ranges.h>
#include <log.h>
#include <sys/resource.h>

#include <iostream>

#include "base/files.hpp"
#include "base/units.hpp"
#include "models/runtimes/llama_cpp/worker/backend.hpp"
#include "models/runtimes/llama_cpp/worker/server_start.hpp"

namespace memprof::llama_cpp {
namespace {

/// A true header takes a tenth of this, and a false one could ask for any amount.
constexpr rlim_t most_heap_bytes = 2 * gib;

/// The first since the question. Later ones only pass it on.
std::string logged_error;

void keep_error(ggml_log_level level, const char* text, void*) {
  if (level == GGML_LOG_LEVEL_ERROR && logged_error.empty()) logged_error = text;
}

void list_flags() {
  common_params params;
  for (const common_arg& option : common_params_parser_init(params, LLAMA_EXAMPLE_SERVER).options) {
    const int values =
        (option.value_hint != nullptr ? 1 : 0) + (option.value_hint_2 != nullptr ? 1 : 0);
    fmt::print("{}\t{}\t{}\t{}\n", fmt::join(option.args, ","), fmt::join(option.args_neg, ","),
               fmt::join(option.get_env(), ","), values);
  }
}

void serve() {
  const rlimit heap{most_heap_bytes, most_heap_bytes};
  const rlimit no_core{};
  setrlimit(RLIMIT_DATA, &heap);
  setrlimit(RLIMIT_CORE, &no_core);
  common_log_set_verbosity_thold(-1);
  llama_log_set(keep_error, nullptr);
  ggml_set_abort_callback([](const char* text) { fmt::print(stderr, "{}\n", text); });
  // llama.cpp's parser prints some of its errors to the standard output.
  const Descriptor answers(dup(STDOUT_FILENO));
  dup2(STDERR_FILENO, STDOUT_FILENO);
  std::string line;
  if (!std::getline(std::cin, line)) return;
  register_cards(from_json_value<std::vector<Card>>(parse_json(line)));
  llama_backend_init();
  while (std::getline(std::cin, line)) {
    Start start;
    logged_error.clear();
    try {
      start = start_as_server(from_json_value<Question>(parse_json(line)));
    } catch (const std::exception& error) {
      start.error =
          error.what() + (logged_error.empty()
                              ? ""
                              : " (" + logged_error.substr(0, logged_error.find('\n')) + ")");
    }
    write_all(answers.get(), compact_json(to_json_value(start)) + '\n');
  }
}

}  // namespace
}  // namespace memprof::llama_cpp

int main(int argc, char**) try {
  // ggml would load any back end that lies in the working folder, and obey its own variables.
  if (chdir("/") != 0 || clearenv() != 0) return 1;
  argc > 1 ? memprof::llama_cpp::list_flags() : memprof::llama_cpp::serve();
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

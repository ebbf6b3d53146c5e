// Parses the command line, and gives each kind of error its exit status.
#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <csignal>

#include "base/os/libtorch_check.hpp"
#include "base/text.hpp"
#include "cli/commands/bindings.hpp"
#include "cli/console/interrupt.hpp"
#include "memprof/error.hpp"

namespace memprof::cli {
namespace {

/// Names the first word that nothing took, and what it may have been meant for.
[[noreturn]] void refuse_extra(const CLI::App& app) {
  const std::vector<CLI::App*> chosen = app.get_subcommands();
  const CLI::App& command = chosen.empty() ? app : *chosen[0];
  const std::string word = app.remaining(true).front();
  std::vector<std::string> valid;
  if (word.starts_with('-')) {
    for (const CLI::Option* option : command.get_options()) {
      for (const std::string& name : option->get_lnames()) valid.push_back("--" + name);
    }
    throw InputError(unknown_name("flag", word.substr(0, word.find('=')), valid));
  }
  if (command.get_name() == "check")
    throw InputError(
        "check takes one file, and a command follows --, as in: memprof check --gpu l4 -- vllm "
        "serve ...");
  if (command.get_name() == "exec") {
    throw InputError("the program follows --, as in: memprof exec --gpu t4 -- " + printable(word));
  }
  if (!chosen.empty()) {
    throw InputError(fmt::format("unexpected argument {}; lists are joined by commas, as 512,1k",
                                 in_quotes(word)));
  }
  for (const CLI::App* other : app.get_subcommands({})) valid.push_back(other->get_name());
  throw InputError(unknown_name("command", word, valid));
}

bool is_exec(int argc, char** argv) { return argc > 1 && std::string_view(argv[1]) == "exec"; }

/// A shell leaves the ~ of --model=~/folder as it is, and one in quotes.
std::string with_home(std::string word) {
  const char* home = std::getenv("HOME");
  const std::size_t value = word.starts_with("--") ? word.find('=') + 1 : 0;
  return home != nullptr && word.compare(value, 2, "~/") == 0 ? word.replace(value, 1, home) : word;
}

int dispatch(int argc, char** argv) {
  CLI::App app("Where an LLM's GPU memory goes, whether it fits, and what limits its speed.",
               "memprof");
  app.set_version_flag("--version", "memprof " MEMPROF_VERSION " (" + describe_build() + ")");
  app.require_subcommand(0, 1);
  app.get_formatter()->column_width(32);

  // CLI11 must not see a program's own arguments.
  char** const end = argv + argc;
  const bool takes_program =
      argc > 1 && std::ranges::count(Words{"exec", "check", "fit", "plan"}, argv[1]) > 0;
  char** const dashes = takes_program ? std::find(argv, end, std::string_view("--")) : end;
  const std::vector<Command> commands = add_commands(app, {dashes == end ? end : dashes + 1, end});

  try {
    // CLI11 takes them last first.
    std::vector<std::string> words;
    for (char** word = dashes - 1; word > argv; --word) words.push_back(with_home(*word));
    app.parse(words);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    if (app.remaining_size(true) > 0) refuse_extra(app);
    throw InputError(fmt::format("{} (see --help)", error.what()));
  }
  for (const Command& command : commands) {
    if (*command.app) return command.run();
  }
  std::fputs(app.help().c_str(), stderr);
  return exit_bad_input;
}

int fail(const std::exception& error, int status) {
  pass_on_interrupt();
  notice(std::string("memprof: ") + error.what());
  return status;
}

}  // namespace
}  // namespace memprof::cli

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  using namespace memprof;
  // A write past `ulimit -f` should be an error that we can report.
  // A handler, unlike SIG_IGN, is not passed on to the programs that we start.
  std::signal(SIGXFSZ, [](int) {});
  const bool exec = cli::is_exec(argc, argv);
  try {
    const int status = cli::dispatch(argc, argv);
    cli::pass_on_interrupt();
    return status;
  } catch (const InputError& error) {
    return cli::fail(error, exec ? cli::exit_exec_failed : cli::exit_bad_input);
  } catch (const std::exception& error) {
    return cli::fail(error, exec ? cli::exit_exec_failed : cli::exit_run_failed);
  }
}

// Every command's flags and their help.
#pragma once

#include <CLI/CLI.hpp>

#include "cli/commands/commands.hpp"

namespace memprof::cli {

/// A subcommand, and what runs it once its flags have been parsed and returns the exit status.
struct Command {
  CLI::App* app = nullptr;
  std::function<int()> run;
};

/// `program` is what followed `--` .
std::vector<Command> add_commands(CLI::App& app, const std::vector<std::string>& program);

}  // namespace memprof::cli

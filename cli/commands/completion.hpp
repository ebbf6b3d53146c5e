// memprof completion
#pragma once

#include <CLI/CLI.hpp>

namespace memprof::cli {

struct CompletionFlags {
  std::string shell;
  /// The whole command line, whose flags the script offers.
  const CLI::App* app = nullptr;
};
int completion_command(const CompletionFlags& flags);

}  // namespace memprof::cli

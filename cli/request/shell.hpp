// Reads a shell's script as far as finding a command in it needs. Nothing is run.
#pragma once

#include <functional>

#include "models/runtimes/command_line.hpp"

namespace memprof::cli {

/// Takes `word` in if it is NAME=VALUE.
bool assign(const std::string& word, Variables& variables);
Variables own_variables();

/// Replaces each $NAME, ${NAME} and ${NAME:-DEFAULT}; or, for Kubernetes, each $(NAME). One that is
/// unknown stays.
std::string expanded(std::string_view text, const Variables& variables,
                     bool for_kubernetes = false);

/// Gives `visit` the words of each simple command, without its redirections, until that returns
/// true. It may change `variables` for those that follow. Throws InputError.
void for_each_command(std::string_view script, const Variables& variables,
                      const std::function<bool(const Words&)>& visit);

}  // namespace memprof::cli

// The process under inspection.
#pragma once

#include "cli/top/host/procfs.hpp"
#include "cli/top/host/recognise.hpp"

namespace memprof::top {

struct Subject {
  const Procfs& proc;
  std::int64_t pid = 0;
  /// Ollama, vLLM and SGLang run the model in a child of the process that has the flags and the
  /// port.
  std::int64_t server_pid = 0;
  Server server = Server::none;
  Words arguments;
  Words server_arguments;
  /// The model files that it has mapped.
  Words mapped_models;

  /// A flag of this process or of its server; else the variable, if one is named.
  Text option(std::initializer_list<std::string_view> flags, std::string_view variable = "") const {
    Text value = flag_value(arguments, flags);
    if (!value) value = flag_value(server_arguments, flags);
    return value || variable.empty() ? value : proc.variable(server_pid, variable);
  }
};

}  // namespace memprof::top

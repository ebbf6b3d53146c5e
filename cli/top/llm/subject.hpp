// The process under inspection.
#pragma once

#include "cli/top/host/procfs.hpp"
#include "cli/top/host/recognise.hpp"
#include "models/runtimes/options.hpp"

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

  /// Its flags and variables, as the runtime that has that key reads them. What memprof cannot size
  /// is passed over.
  RunnerOptions options_in(const char* runtime) const {
    RunnerOptions options;
    choose_runtime(options, runtime);
    const FlagTable& flags = memprof::runtime_of(options).flags();
    return flags
        .read({arguments, server_arguments, proc.variables(server_pid, flags.variable_prefix)},
              options)
        .deployment.options;
  }

  /// For a program that has no runtime: a flag of this process or of its server; else the variable,
  /// if one is named.
  Text option(std::initializer_list<std::string_view> flags, std::string_view variable = "") const {
    Text value = flag_value(arguments, flags);
    if (!value) value = flag_value(server_arguments, flags);
    return value || variable.empty() ? value : proc.variable(server_pid, variable);
  }
};

}  // namespace memprof::top

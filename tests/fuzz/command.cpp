// The first byte chooses: a line of a shell, an engine's config, a price list or a trace.
#include "cli/request/manifest.hpp"
#include "models/questions/rent/prices.hpp"
#include "models/traffic/trace.hpp"

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  using namespace memprof;
  const std::string text(data, size);
  try {
    if (text.starts_with('g')) {
      read_prices(text, "");
    } else if (text.starts_with('t') || text.starts_with('{')) {
      traffic::read_trace(text, "");
    } else if (text.starts_with('m')) {
      for (const RuntimeModule& runtime : runtimes()) {
        if (runtime.flags != nullptr)
          runtime.flags().read({.config = cli::config_arguments(text, "", runtime.flags())});
      }
    } else {
      const cli::EngineCommand command = cli::read_command({text});
      const FlagTable& flags = command.runtime->flags();
      const Reading reading = flags.read(command.invocation);
      flags.rewrite(reading.arguments, {}, reading.deployment);
    }
  } catch (const InputError&) {
    return 0;
  }
  return 0;
}

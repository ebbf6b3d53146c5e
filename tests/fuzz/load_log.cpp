// Any lines give sizes that are not negative; and as arguments, none of them uncovers a key.
#include "cli/top/formats/load_log.hpp"

#include <cstdlib>

#include "cli/top/formats/scan.hpp"
#include "cli/top/host/secrets.hpp"

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  using namespace memprof::top;
  LoadLog log("sglang::scheduler_TP1");
  std::vector<std::string> arguments;
  for (std::string_view rest(data, size); !rest.empty();) {
    log.add(arguments.emplace_back(take_line(rest)));
  }
  for (const Figure& figure : log.figures()) {
    if (figure.bytes < 0) std::abort();
  }
  // Longer than any input, so that no input can hold it.
  const std::string key = '-' + std::string(size + 2, 'k');
  arguments.insert(arguments.end(), {"--api-key", key});
  if (contains(without_secrets(arguments), key)) std::abort();
  return 0;
}

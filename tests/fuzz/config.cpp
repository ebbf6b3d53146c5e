// Any bytes give a sound model or an InputError.
#include "models/formats/config.hpp"

#include <cstdlib>

#include "base/files.hpp"

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  using namespace memprof;
  try {
    const ModelSpec model = parse_config(decode_text({data, size}));
    if (count_parameters(model) <= 0 || model.max_context <= 0) std::abort();
    for (const LayerSpec& layer : model.layers) {
      const Scoring* scoring = scoring_of(layer.mixer);
      if (scoring != nullptr && scoring->rope && *scoring->rope >= model.ropes.size()) std::abort();
    }
  } catch (const InputError&) {
    return 0;
  }
  return 0;
}

// Tells the installed engine, through ctypes, how a quantised checkpoint stores each matrix.
#include "models/formats/config.hpp"
#include "models/formats/quantization/quantization_schemes.hpp"
#include "models/formats/settings.hpp"

namespace memprof {
namespace {

/// `matrix` has its `names`, `rows`, `columns`, and a `kind`: "linear", "expert", "head" or
/// "other".
Json stored_bytes(const Scheme& scheme, const Json& matrix) {
  const Json& kind = matrix["kind"];
  if ((kind == "head" && !scheme.reaches_head) || (scheme.experts_only && kind != "expert"))
    return nullptr;
  const auto storage = scheme.storage_of(matrix["names"], kind != "other");
  if (!storage || !can_store(*storage, matrix["rows"], matrix["columns"])) return nullptr;
  if (kind == "expert" && scheme.picks_experts())
    refuse_unsupported("a quantization_config that names single experts, for this model");
  if (kind == "expert" && scheme.format.method == "bitsandbytes")
    refuse_unsupported("a quantization_config for bitsandbytes with experts");
  std::int64_t bytes = 0;
  const std::int64_t float_bytes = scheme.format.activations == Dtype::fp32 ? 4 : 2;
  for (const StoredArray& array :
       stored_arrays(*storage, matrix["rows"], matrix["columns"], float_bytes))
    bytes += array.bytes();
  return bytes;
}

Json answer(const char* config, const Json& matrices) {
  const Scheme scheme =
      read_scheme(quantization_of(parse_json(config)), parse_outline(config).checkpoint_dtype);
  Json sizes = Json::array();
  for (const Json& matrix : matrices) sizes.push_back(stored_bytes(scheme, matrix));
  return {{"bytes", sizes},
          {"floats", scheme.format.activations == Dtype::fp16   ? "fp16"
                     : scheme.format.activations == Dtype::bf16 ? "bf16"
                                                                : "fp32"}};
}

}  // namespace

/// Returns JSON: the `bytes` of each matrix, null where it is not quantised, and the dtype of the
/// `floats`; or why it is `refused`.
extern "C" MEMPROF_API const char* memprof_hook_stored(const char* config, const char* matrices) {
  static std::string text;
  try {
    text = compact_json(answer(config, parse_json(matrices)));
  } catch (const std::exception& error) {
    text = compact_json(Json{{"refused", error.what()}});
  }
  return text.c_str();
}

}  // namespace memprof

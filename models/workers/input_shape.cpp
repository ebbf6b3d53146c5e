#include "models/workers/input_shape.hpp"

#include "base/units.hpp"
#include "profile/names.hpp"

namespace memprof {

constexpr auto spellings(InputType) {
  return std::array{"fp32", "fp16", "bf16", "int64", "int32", "uint8", "bool"};
}

InputShape parse_input_shape(const std::string& text) {
  constexpr double most_elements = 1e12;
  const std::vector<std::string> parts = split_at(lower_case(text), ':');
  const std::string label = "--input-shape " + in_quotes(text);
  if (parts.size() > 2) throw InputError(label + " is not SIZES:TYPE, as 8x512:int64");
  InputShape shape;
  if (parts.size() == 2) shape.type = parse_name<InputType>(parts[1], "input type");
  double elements = 1;
  for (const std::string& size : split_at(parts[0], 'x')) {
    shape.sizes.push_back(parse_count(size, "in " + label + ", the size"));
    elements *= static_cast<double>(shape.sizes.back());
  }
  if (elements == 0) throw InputError(label + " has a size of 0");
  if (elements > most_elements) throw InputError(label + " is too large");
  return shape;
}

}  // namespace memprof

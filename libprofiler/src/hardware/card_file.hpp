// A card that the catalogue lacks, as its user describes it.
#pragma once

#include "hardware/catalogue.hpp"

namespace memprof {

bool names_card_file(std::string_view text);

/// Its key is `path`. Throws InputError.
Gpu read_card_file(const std::string& path);

/// Under `exec`: the file of the virtual card, or empty for one of the catalogue's.
inline constexpr const char* exec_card_variable = "MEMPROF_EXEC_CARD";

}  // namespace memprof

// Turns a PyTorch memory snapshot into a Profile.
#pragma once

#include <string_view>

#include "memprof/profile.hpp"

namespace memprof {

/// Whether `bytes` start as a pickle, or as the zip file that torch.save writes.
bool is_pickle(std::string_view bytes);

/// A run for each device that held anything. Throws InputError.
Profile import_snapshot(std::string_view bytes);

}  // namespace memprof

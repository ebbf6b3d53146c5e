// LibTorch has no stable ABI, so memprof runs only with the version that it was built with.
#pragma once

#include <filesystem>
#include <string>

namespace memprof {

/// Reads the version from the files beside `libc10`, in a wheel or an unpacked LibTorch. Throws
/// InputError if it differs or is for another CUDA; passes if those files are gone.
void check_libtorch(const std::filesystem::path& libc10);

/// The same for the LibTorch that this program has loaded, or else would load.
void check_linked_libtorch();

/// As "LibTorch 2.11.0, CUDA 13.0", or "no LibTorch".
std::string describe_build();

/// Why this build has no built-in engine, and what to install. Empty if it has one.
std::string why_no_builtin_engine();

}  // namespace memprof

// LibTorch has no stable ABI, so memprof runs only with the version that it was built with.
#pragma once

#include <filesystem>

namespace memprof {

/// Reads the version from the files beside `libc10`, in a wheel or an unpacked LibTorch. Throws
/// InputError if it differs or is not a CUDA 13 build; passes if those files are gone.
void check_libtorch(const std::filesystem::path& libc10);

/// The same for the LibTorch that this program has loaded, or else would load.
void check_linked_libtorch();

}  // namespace memprof

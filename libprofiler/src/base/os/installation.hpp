// Where memprof's own files are. The build tree has the same layout as an installed one.
#pragma once

#include <filesystem>

namespace memprof {

/// The folder above bin/ and lib/, found from the program or library that holds this code.
std::filesystem::path installation_root();

/// bin/memprof-worker.
std::filesystem::path own_worker_path();

/// MEMPROF_WORKER if that is set, or else our own.
std::filesystem::path worker_path();

/// Holds the engine and the virtual GPU. It is on no library path.
std::filesystem::path private_folder();

/// memprof's own, for what programs compile above the virtual GPU; `otherwise` where that cannot be
/// written.
std::filesystem::path kernel_cache(const std::filesystem::path& otherwise);

}  // namespace memprof

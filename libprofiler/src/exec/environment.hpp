// What `memprof exec` tells the processes under it. python/memprof_hook reads the same names.
#pragma once

#include "virtual_gpu/tally.hpp"

namespace memprof {

using virtual_gpu::exec_folder_variable;
/// The index of the first CUDA device to watch, and how many to watch.
inline constexpr const char* exec_device_variable = "MEMPROF_EXEC_DEVICE";
inline constexpr const char* exec_count_variable = "MEMPROF_EXEC_COUNT";
/// Set when we may end the program, as a server or after its steps. A process that leaves
/// PID.watched in the folder then saves its last figures when a file with this name appears there.
inline constexpr const char* exec_may_end_variable = "MEMPROF_EXEC_MAY_END";
inline constexpr const char* exec_ending_name = "ending";
/// Set when Python's hook should take totals alone.
inline constexpr const char* exec_no_split_variable = "MEMPROF_EXEC_NO_SPLIT";
/// Set when no stacks should be taken.
inline constexpr const char* exec_no_stacks_variable = "MEMPROF_EXEC_NO_STACKS";
/// The optimiser's steps after which Python's hook leaves a file with this name in the folder, and
/// waits to be killed. Or empty.
inline constexpr const char* exec_steps_variable = "MEMPROF_EXEC_STEPS";
inline constexpr const char* exec_stepped_name = "stepped";
/// Set when Transformers should load zeros in place of every checkpoint.
inline constexpr const char* exec_synthetic_variable = "MEMPROF_EXEC_SYNTHETIC";
/// The folder of the libraries that watch a program which has no Python hook.
inline constexpr const char* exec_libraries_variable = "MEMPROF_EXEC_LIBRARIES";
/// In a process that has this library, they leave CUDA's own calls alone.
inline constexpr const char* libtorch_cuda_name = "libtorch_cuda.so";
/// After a process's id: files in which Python's hook keeps a number of bytes. They are those of
/// the weights that stay on the host in a checkpoint's pages, and on a real card the most pinned.
inline constexpr const char* exec_mapped_extension = ".mapped";
inline constexpr const char* exec_pinned_extension = ".pinned";

// In the folder, a process leaves PID.N.json, a profile of each stretch or device that was watched;
// PID.done if the last of those is complete; and PID.note, the reason why it could not be watched.

}  // namespace memprof

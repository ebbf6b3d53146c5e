# What `memprof exec` puts into a program. lib/memprof/exec goes on its library and Python paths.
add_library(memprof_exec SHARED preload.cpp)
target_link_libraries(memprof_exec PRIVATE memprof.exec)
target_compile_definitions(memprof_exec PRIVATE
  MEMPROF_CUDA_LIBRARY="libmemprof_cuda.so.${MEMPROF_SOVERSION}"
  MEMPROF_TORCH_LIBRARY="libmemprof_profiler.so.${MEMPROF_SOVERSION}")
add_library(memprof_shortcut SHARED shortcut.cpp)
target_link_libraries(memprof_shortcut PRIVATE memprof.sandbox)
set_target_properties(memprof_exec memprof_shortcut PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY "${MEMPROF_PRIVATE_DIR}/exec" SKIP_BUILD_RPATH ON)

add_library(memprof_hook SHARED hook.cpp)
# Python may bring an older C++ library than the system's.
target_link_libraries(memprof_hook PRIVATE memprof.recording memprof.analysis -static-libstdc++)
memprof_optimise(memprof_hook)
memprof_export_only(memprof_hook exports.map)
set_target_properties(memprof_hook PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${MEMPROF_PRIVATE_DIR}/exec")

memprof_copy_python(../python)

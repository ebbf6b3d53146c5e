# Others see its headers, and reach it only where it has been preloaded.
add_library(memprof.virtual_gpu INTERFACE)
memprof_headers(memprof.virtual_gpu .)

add_library(memprof_virtual_gpu SHARED)
memprof_sources(memprof_virtual_gpu . driver libraries runtime)
# It declares CUDA's functions with other signatures than CUDA's headers do.
set_source_files_properties(plain_calls.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
add_library(memprof_virtual_driver SHARED driver/libcuda.cpp)
add_library(memprof_virtual_nvml SHARED nvml/nvml.cpp)
include(missing.cmake)
memprof_missing_calls(memprof_virtual_gpu "${CudaParts_INCLUDE_DIR}/cuda.h" "cu[A-Z]"
  "memprof::virtual_gpu::unsupported(#name)")
memprof_missing_calls(memprof_virtual_nvml "${CudaParts_NVML_INCLUDE_DIR}/nvml.h" "nvml[A-Z]"
  "return /*NVML_ERROR_NOT_SUPPORTED*/ 3")
# The stand-ins for the driver's libraries go in a folder that is on no RPATH.
foreach(library gpu driver nvml)
  target_link_libraries(memprof_virtual_${library} PRIVATE memprof_options memprof.virtual_gpu CudaParts::headers)
  set_target_properties(memprof_virtual_${library} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY "${MEMPROF_VIRTUAL_GPU_DIR}" CXX_VISIBILITY_PRESET default
    SKIP_BUILD_RPATH ON)
endforeach()
target_link_libraries(memprof_virtual_driver PRIVATE -Wl,--no-as-needed memprof_virtual_gpu)
target_link_libraries(memprof_virtual_nvml PRIVATE memprof_virtual_gpu -static-libstdc++)
set_target_properties(memprof_virtual_driver PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1)
set_target_properties(memprof_virtual_nvml PROPERTIES OUTPUT_NAME nvidia-ml SUFFIX .so.1)
# It is preloaded into programs that may bring a newer C++ library than the system's.
target_link_options(memprof_virtual_gpu PRIVATE -static-libstdc++)
memprof_export_only(memprof_virtual_gpu exports.map)

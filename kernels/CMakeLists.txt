# format.hpp is all that code without LibTorch can use.
add_library(memprof.kernel_format INTERFACE)
memprof_headers(memprof.kernel_format .)
if(NOT MEMPROF_ENGINE)
  return()
endif()

# Highway includes a file again for each instruction set, so these are compiled one by one.
add_library(memprof.cpu_kernels STATIC cpu/quantize.cpp cpu/few_inputs.cpp cpu/many_inputs.cpp)
target_link_libraries(memprof.cpu_kernels PUBLIC memprof_options memprof.kernel_format PkgConfig::Highway)
# SSSE3 is the least with whole vectors of 16-bit integers in Highway.
target_compile_options(memprof.cpu_kernels PRIVATE -O3 -fno-math-errno -mssse3)
# It would add nothing to SSSE3 but time to build.
target_compile_definitions(memprof.cpu_kernels PRIVATE HWY_DISABLED_TARGETS=HWY_SSE4)

memprof_compile_cuda(cuda_object kernels/cuda/launch.cu)
add_library(memprof.kernels STATIC kernels.cpp small_steps.cpp "${cuda_object}")
set_target_properties(memprof.kernels PROPERTIES UNITY_BUILD ${MEMPROF_UNITY_BUILD})
target_link_libraries(memprof.kernels
  PUBLIC memprof.cpu_kernels LibTorch::LibTorch CudaParts::cudart)

# at::parallel_for is inlined into our code, and must use the OpenMP runtime that LibTorch uses.
cmake_path(REPLACE_FILENAME LibTorch_c10 libgomp.so.1 OUTPUT_VARIABLE bundled_openmp)
if(EXISTS "${bundled_openmp}" AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  target_compile_options(memprof.kernels PRIVATE -fopenmp)
  target_link_libraries(memprof.kernels PRIVATE "${bundled_openmp}")
elseif(NOT MEMPROF_SANITIZE)
  find_package(OpenMP REQUIRED)
  target_link_libraries(memprof.kernels PRIVATE OpenMP::OpenMP_CXX)
endif()

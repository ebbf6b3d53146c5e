# A project without LibTorch would look like this.
cmake_minimum_required(VERSION 3.25)
project(memprof_cuda_example LANGUAGES CXX)

if(NOT TARGET memprof::cuda)
  find_package(memprof REQUIRED COMPONENTS cuda)
endif()

# With a whole toolkit, find_package(CUDAToolkit) and CUDA::cudart_static do this. These lines take
# pip's nvidia/cu13 folder too, on CMAKE_PREFIX_PATH.
find_path(CUDA_HEADERS cuda_runtime_api.h PATHS /usr/local/cuda/include REQUIRED)
find_library(CUDA_RUNTIME cudart_static PATHS /usr/local/cuda/lib64 REQUIRED)

add_executable(cuda_engine cuda_engine.cpp)
target_compile_options(cuda_engine PRIVATE -g)
target_include_directories(cuda_engine SYSTEM PRIVATE "${CUDA_HEADERS}")
target_link_libraries(cuda_engine PRIVATE memprof::cuda "${CUDA_RUNTIME}" pthread dl rt)

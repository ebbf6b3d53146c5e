# Builds the parts of llama.cpp that size a model, from the source in SOURCE. They compute nothing,
# so they are built for any processor, and optimised only where a search spends its time.
cmake_minimum_required(VERSION 3.25)
project(memprof_llama_cpp C CXX)

foreach(option BUILD_SHARED_LIBS GGML_NATIVE GGML_SSE42 GGML_AVX GGML_AVX2 GGML_BMI2 GGML_FMA GGML_F16C
    GGML_OPENMP GGML_CCACHE GGML_LLAMAFILE LLAMA_ALL_WARNINGS LLAMA_OPENSSL LLAMA_SUBPROCESS)
  set(${option} OFF CACHE BOOL "")
endforeach()
set(LLAMA_BUILD_COMMON ON CACHE BOOL "")
set(LLAMA_BUILD_MTMD ON CACHE BOOL "")
# Its scripts would ask git for a commit, and the source is in no repository.
set(GIT_EXE OFF CACHE FILEPATH "")
set(GIT_EXECUTABLE false CACHE FILEPATH "" FORCE)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")
add_compile_options(-O0 -w -ffunction-sections -fdata-sections)
add_subdirectory("${SOURCE}" llama.cpp)

target_compile_options(ggml-base PRIVATE -O1)
set_source_files_properties("${SOURCE}/src/llama-model-loader.cpp" TARGET_DIRECTORY llama
  PROPERTIES COMPILE_OPTIONS "-O2;-include;${PROJECT_SOURCE_DIR}/remembered_regex.hpp")

# Finds LibTorch and CUDA, and decides what can be built with them.
#
#   LibTorch_FOUND   the Profiler, and `exec` for C++ programs
#   MEMPROF_ENGINE   the built-in engine and its kernels

set(oldest_libtorch 2.10)
set(oldest_for_engine 2.11)
set(newest_libtorch 2.16)

set(LibTorch_FOUND FALSE)
if(NOT MEMPROF_LIGHT_WHEEL)
  find_package(LibTorch QUIET)
endif()
set(do_without "-DCMAKE_DISABLE_FIND_PACKAGE_LibTorch=ON builds what needs none")
if(LibTorch_FOUND)
  string(REGEX MATCH "^[0-9]+\\.[0-9]+" series "${LibTorch_VERSION}")
  if(series VERSION_LESS oldest_libtorch)
    message(FATAL_ERROR "memprof needs LibTorch ${oldest_libtorch} or later, and the one in "
      "${LibTorch_INCLUDE_DIR} is ${LibTorch_VERSION}; ${do_without}.")
  elseif(series VERSION_GREATER newest_libtorch)
    set(MEMPROF_LIBTORCH_IS_UNTESTED 1)
    message(WARNING "LibTorch ${LibTorch_VERSION} is newer than ${newest_libtorch}, the last that memprof "
      "was tested with. A profile warns if its events do not add up to LibTorch's own statistics.")
  endif()
elseif(LibTorch_ROOT AND NOT CMAKE_DISABLE_FIND_PACKAGE_LibTorch)
  message(FATAL_ERROR "LibTorch_ROOT is ${LibTorch_ROOT}, which holds no CUDA build of LibTorch; ${do_without}.")
endif()
find_package(CudaParts REQUIRED)

set(MEMPROF_ENGINE 0)
if(NOT LibTorch_FOUND)
  message(STATUS "memprof: no LibTorch (LibTorch_ROOT), so no memprof::profiler and no built-in engine")
elseif(series VERSION_LESS oldest_for_engine OR NOT LibTorch_CUDA_MAJOR EQUAL 13)
  message(STATUS "memprof: no built-in engine, which needs LibTorch ${oldest_for_engine} or later for CUDA 13")
elseif(NOT CudaParts_NVCC)
  message(WARNING "The built-in engine is left out, since there is no nvcc beside ${CudaParts_INCLUDE_DIR}.")
else()
  set(MEMPROF_ENGINE 1)
endif()

if(SKBUILD AND PROJECT_IS_TOP_LEVEL AND NOT MEMPROF_LIGHT_WHEEL AND NOT MEMPROF_ENGINE)
  message(FATAL_ERROR "The full wheel needs LibTorch and nvcc, as pyproject.toml lists them.")
endif()
if(MEMPROF_BUILD_TESTS AND NOT LibTorch_FOUND)
  message(FATAL_ERROR "MEMPROF_BUILD_TESTS needs LibTorch; set LibTorch_ROOT.")
endif()

configure_file("${CMAKE_CURRENT_LIST_DIR}/built_with.hpp.in" "${PROJECT_BINARY_DIR}/headers/built_with/built_with.hpp")

# Finds the CUDA build of LibTorch, in a wheel's torch/ folder or an unpacked libtorch/.
#
# LibTorch's own TorchConfig.cmake needs a full CUDA toolkit, which NVIDIA's wheels are not.
#
#   LibTorch_ROOT or CMAKE_PREFIX_PATH   where to look: that folder, or site-packages
#   LibTorch::LibTorch                   the imported target
#   LibTorch_VERSION, LibTorch_BUILD     as 2.11.0, and in full, as 2.11.0+cu130
#   LibTorch_CUDA_MAJOR                  the CUDA that it loads
#   LibTorch_CUDA_FOLDERS                where a wheel has that

find_path(LibTorch_INCLUDE_DIR c10/cuda/CUDACachingAllocator.h
  PATHS ${LibTorch_FALLBACKS} PATH_SUFFIXES include torch/include)
set(_parts torch_cuda torch_cpu c10_cuda c10)
set(_required LibTorch_INCLUDE_DIR)
foreach(_part IN LISTS _parts)
  find_library(LibTorch_${_part} ${_part} PATHS "${LibTorch_INCLUDE_DIR}/../lib" NO_DEFAULT_PATH)
  list(APPEND _required LibTorch_${_part})
endforeach()

foreach(_file torch/headeronly/version.h torch/csrc/api/include/torch/version.h)
  if(EXISTS "${LibTorch_INCLUDE_DIR}/${_file}")
    file(READ "${LibTorch_INCLUDE_DIR}/${_file}" _text)
    if(_text MATCHES "\"([0-9]+\\.[0-9]+\\.[0-9]+)")
      set(LibTorch_VERSION "${CMAKE_MATCH_1}")
    endif()
  endif()
endforeach()

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(LibTorch REQUIRED_VARS ${_required} VERSION_VAR LibTorch_VERSION)
if(NOT LibTorch_FOUND)
  return()
endif()

cmake_path(SET _root NORMALIZE "${LibTorch_INCLUDE_DIR}/..")
if(EXISTS "${_root}version.py")
  file(STRINGS "${_root}version.py" _text REGEX "^__version__")
  string(REGEX REPLACE ".*'(.*)'" "\\1" LibTorch_BUILD "${_text}")
elseif(EXISTS "${_root}build-version")
  file(STRINGS "${_root}build-version" LibTorch_BUILD LIMIT_COUNT 1)
endif()
file(STRINGS "${LibTorch_c10_cuda}" _text REGEX "^libcudart.*\\.so\\.[0-9]+$" LIMIT_COUNT 1)
string(REGEX MATCH "[0-9]+$" LibTorch_CUDA_MAJOR "${_text}")

# A wheel has its CUDA beside it: in one folder since CUDA 13, and before in one for each library.
set(_wheels cu${LibTorch_CUDA_MAJOR})
if(LibTorch_CUDA_MAJOR EQUAL 12)
  set(_wheels cuda_runtime cuda_nvcc cuda_cccl cuda_cupti cublas cusolver cusparse nvtx)
endif()
set(LibTorch_CUDA_FOLDERS "")
foreach(_wheel IN LISTS _wheels)
  cmake_path(SET _folder NORMALIZE "${_root}../nvidia/${_wheel}")
  if(EXISTS "${_folder}/include")
    list(APPEND LibTorch_CUDA_FOLDERS "${_folder}")
  endif()
endforeach()
list(TRANSFORM LibTorch_CUDA_FOLDERS APPEND /include OUTPUT_VARIABLE LibTorch_CUDA_INCLUDE_DIRS)

if(NOT TARGET LibTorch::LibTorch)
  add_library(LibTorch::LibTorch INTERFACE IMPORTED GLOBAL)
  target_include_directories(LibTorch::LibTorch INTERFACE
    "${LibTorch_INCLUDE_DIR}" "${LibTorch_INCLUDE_DIR}/torch/csrc/api/include" ${LibTorch_CUDA_INCLUDE_DIRS})
  # libtorch_cuda registers its operators as it loads, so it must stay even if no symbol is used.
  target_link_libraries(LibTorch::LibTorch INTERFACE
    -Wl,--push-state,--no-as-needed "${LibTorch_torch_cuda}" -Wl,--pop-state
    "${LibTorch_torch_cpu}" "${LibTorch_c10_cuda}" "${LibTorch_c10}")
endif()

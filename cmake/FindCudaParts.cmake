# Finds the parts of CUDA that memprof uses, in NVIDIA's wheels or a toolkit.
#
# The wheels have no unversioned library names, so FindCUDAToolkit cannot use them.
#
#   CudaParts_ROOT or CMAKE_PREFIX_PATH   where to look: nvidia/cu13, site-packages or a toolkit
#   CudaParts::headers, ::nvml            CUDA 13's headers, for the virtual GPU; and nvml.h alone
#   CudaParts::tools, ::nvtx              those with CUPTI's and NVTX's; and NVTX's alone
#   CudaParts_NVCC                        the compiler, if there is one
#   CudaParts::cudart, ::cupti            after FindLibTorch: those that LibTorch loads, of CUDA 12 or 13
#   CudaParts_RUNTIME_VERSION             their version

# The version of the runtime whose headers are in `folder`, or 0.
function(_cuda_version variable folder)
  set(version 0)
  if(EXISTS "${folder}/cuda_runtime_api.h")
    file(STRINGS "${folder}/cuda_runtime_api.h" line REGEX "^#define CUDART_VERSION")
    string(REGEX REPLACE ".* ([0-9][0-9])0?([0-9]+)0$" "\\1.\\2" version "${line}")
  endif()
  set(${variable} ${version} PARENT_SCOPE)
endfunction()

function(_is_whole_cuda_13 result folder)
  _cuda_version(version "${folder}")
  if(NOT version MATCHES "^13" OR NOT EXISTS "${folder}/crt/host_defines.h")
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

function(_is_libtorchs_cuda result folder)
  _cuda_version(version "${folder}")
  if(NOT version MATCHES "^${LibTorch_CUDA_MAJOR}")
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

file(GLOB _toolkits /usr/local/cuda /usr/local/cuda-*)
list(PREPEND _toolkits ${CUDAToolkit_ROOT} $ENV{CUDA_HOME})
find_path(CudaParts_INCLUDE_DIR cuda_runtime_api.h VALIDATOR _is_whole_cuda_13
  HINTS ${LibTorch_CUDA_FOLDERS} PATHS ${_toolkits} PATH_SUFFIXES include nvidia/cu13/include)
cmake_path(GET CudaParts_INCLUDE_DIR PARENT_PATH _root)
find_path(CudaParts_NVML_INCLUDE_DIR nvml.h HINTS "${_root}" PATH_SUFFIXES include)
find_program(CudaParts_NVCC nvcc PATHS "${_root}/bin" "${_root}/../../bin" NO_DEFAULT_PATH)
find_path(CudaParts_CUPTI_13_INCLUDE_DIR cupti_callbacks.h HINTS "${_root}" "${_root}/extras/CUPTI"
  "${_root}/../../extras/CUPTI" PATH_SUFFIXES include)
find_path(CudaParts_NVTX_INCLUDE_DIR nvtx3/nvToolsExt.h HINTS "${_root}" PATH_SUFFIXES include)
set(_required CudaParts_INCLUDE_DIR CudaParts_NVML_INCLUDE_DIR CudaParts_CUPTI_13_INCLUDE_DIR CudaParts_NVTX_INCLUDE_DIR)

if(LibTorch_FOUND)
  # A wheel's own come first: another minor version of CUPTI fills other records.
  set(_places ${LibTorch_CUDA_FOLDERS} "${LibTorch_INCLUDE_DIR}/.." "${_root}" ${_toolkits})
  find_path(CudaParts_RUNTIME_INCLUDE_DIR cuda_runtime_api.h VALIDATOR _is_libtorchs_cuda
    HINTS ${_places} PATH_SUFFIXES include NO_PACKAGE_ROOT_PATH NO_CMAKE_PATH)
  cmake_path(GET CudaParts_RUNTIME_INCLUDE_DIR PARENT_PATH _root)
  set(_places HINTS ${LibTorch_CUDA_FOLDERS} "${_root}" "${_root}/extras/CUPTI" NO_PACKAGE_ROOT_PATH NO_CMAKE_PATH)
  find_path(CudaParts_CUPTI_INCLUDE_DIR cupti.h ${_places} PATH_SUFFIXES include)
  find_library(CudaParts_CUDART libcudart.so.${LibTorch_CUDA_MAJOR} ${_places} PATH_SUFFIXES lib lib64)
  find_library(CudaParts_CUPTI libcupti.so.${LibTorch_CUDA_MAJOR} ${_places} PATH_SUFFIXES lib lib64)
  _cuda_version(CudaParts_RUNTIME_VERSION "${CudaParts_RUNTIME_INCLUDE_DIR}")
  list(APPEND _required
    CudaParts_RUNTIME_INCLUDE_DIR CudaParts_CUPTI_INCLUDE_DIR CudaParts_CUDART CudaParts_CUPTI)
endif()

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(CudaParts REQUIRED_VARS ${_required} REASON_FAILURE_MESSAGE
  "Every build needs CUDA 13's headers with CUPTI's and NVTX's, and one with LibTorch also that LibTorch's own CUDA and CUPTI. \
Without a toolkit, `pip install --target DIR -r ${PROJECT_SOURCE_DIR}/cmake/requirements/light.txt` \
gets the headers, and CudaParts_ROOT=DIR finds them.")

if(CudaParts_FOUND AND NOT TARGET CudaParts::headers)
  add_library(CudaParts::headers INTERFACE IMPORTED GLOBAL)
  target_include_directories(CudaParts::headers INTERFACE
    "${CudaParts_INCLUDE_DIR}" "${CudaParts_NVML_INCLUDE_DIR}")
  # Apart from its neighbours, which would hide the headers of LibTorch's CUDA.
  configure_file("${CudaParts_NVML_INCLUDE_DIR}/nvml.h" "${PROJECT_BINARY_DIR}/headers/nvml/nvml.h" COPYONLY)
  add_library(CudaParts::nvml INTERFACE IMPORTED GLOBAL)
  target_include_directories(CudaParts::nvml INTERFACE "${PROJECT_BINARY_DIR}/headers/nvml")
  add_library(CudaParts::nvtx INTERFACE IMPORTED GLOBAL)
  target_include_directories(CudaParts::nvtx INTERFACE "${CudaParts_NVTX_INCLUDE_DIR}")
  add_library(CudaParts::tools INTERFACE IMPORTED GLOBAL)
  target_link_libraries(CudaParts::tools INTERFACE CudaParts::headers CudaParts::nvtx)
  target_include_directories(CudaParts::tools INTERFACE "${CudaParts_CUPTI_13_INCLUDE_DIR}")
  if(LibTorch_FOUND)
    # The last supplies crt/, which torch's wheels do not bring.
    set(_folders "${CudaParts_RUNTIME_INCLUDE_DIR}" ${LibTorch_CUDA_INCLUDE_DIRS}
      "${CudaParts_CUPTI_INCLUDE_DIR}" "${CudaParts_INCLUDE_DIR}")
    add_library(CudaParts::runtime_headers INTERFACE IMPORTED GLOBAL)
    target_include_directories(CudaParts::runtime_headers INTERFACE ${_folders})
    add_library(CudaParts::cudart INTERFACE IMPORTED GLOBAL)
    target_link_libraries(CudaParts::cudart INTERFACE CudaParts::runtime_headers "${CudaParts_CUDART}")
    add_library(CudaParts::cupti INTERFACE IMPORTED GLOBAL)
    target_link_libraries(CudaParts::cupti INTERFACE CudaParts::runtime_headers "${CudaParts_CUPTI}")
  endif()
endif()

# What every memprof target shares.

# The build tree is laid out as an installed one, so programs find each other in the same way.
set(MEMPROF_PRIVATE_DIR "${PROJECT_BINARY_DIR}/lib/memprof")
set(MEMPROF_VIRTUAL_GPU_DIR "${MEMPROF_PRIVATE_DIR}/virtual-gpu")
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")

add_library(memprof_options INTERFACE)
target_compile_features(memprof_options INTERFACE cxx_std_20)
target_compile_options(memprof_options INTERFACE
  -Wall -Wextra -Wno-missing-field-initializers -ffunction-sections -fdata-sections)
# fmt is not linked: LibTorch ships the headers of another version, which hide the system's.
target_compile_definitions(memprof_options INTERFACE MEMPROF_VERSION="${PROJECT_VERSION}"
  MEMPROF_LIBTORCH_VERSION="${LibTorch_VERSION}" MEMPROF_CUDA_VERSION="13.0" FMT_HEADER_ONLY)
target_include_directories(memprof_options INTERFACE "${PROJECT_SOURCE_DIR}/libprofiler/include")
target_link_options(memprof_options INTERFACE -Wl,--as-needed,--gc-sections)

# Adds the .cpp files of each folder to `target`. A folder is compiled as one file, because parsing
# headers is most of the work; so names in its anonymous namespaces must differ.
function(memprof_sources target)
  foreach(folder IN LISTS ARGN)
    file(GLOB sources CONFIGURE_DEPENDS "${folder}/*.cpp")
    list(FILTER sources EXCLUDE REGEX "_main\\.cpp$")
    cmake_path(GET folder FILENAME group)
    string(MAKE_C_IDENTIFIER "${group}" group)
    target_sources(${target} PRIVATE ${sources})
    set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${group})
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${MEMPROF_UNITY_BUILD} UNITY_BUILD_MODE GROUP)
endfunction()

# Lets whatever links `target` include the headers in `folder`, and none beside that folder: its
# include path is a directory that holds only a link to it.
function(memprof_headers target folder)
  cmake_path(ABSOLUTE_PATH folder NORMALIZE)
  cmake_path(RELATIVE_PATH folder BASE_DIRECTORY "${PROJECT_SOURCE_DIR}" OUTPUT_VARIABLE prefix)
  string(REGEX REPLACE "^libprofiler/src/|/$" "" prefix "${prefix}")
  set(root "${PROJECT_BINARY_DIR}/headers/${target}")
  cmake_path(GET prefix PARENT_PATH parent)
  file(MAKE_DIRECTORY "${root}/${parent}")
  file(CREATE_LINK "${folder}" "${root}/${prefix}" SYMBOLIC)
  set_property(TARGET ${target} APPEND PROPERTY INCLUDE_DIRECTORIES "${root}")
  set_property(TARGET ${target} APPEND PROPERTY INTERFACE_INCLUDE_DIRECTORIES "$<BUILD_INTERFACE:${root}>")
endfunction()

# Makes the archive memprof.NAME of a folder. It can include only what it links.
#
#   USES      other folders, by name
#   LINKS     other libraries
#   PARTS     subfolders, each compiled on its own
#   EMBEDS    data files, each as a string literal: #include "embedded/NAME.inc"
#   HOT       its speed matters; the rest is compiled at -O1, in far less time
function(memprof_folder folder)
  cmake_parse_arguments(PARSE_ARGV 1 arg HOT "" "USES;LINKS;PARTS;EMBEDS")
  cmake_path(GET folder FILENAME name)
  set(target memprof.${name})
  add_library(${target} STATIC)
  list(TRANSFORM arg_PARTS PREPEND "${folder}/")
  list(TRANSFORM arg_USES PREPEND memprof.)
  memprof_sources(${target} ${folder} ${arg_PARTS})
  memprof_headers(${target} ${folder})
  target_link_libraries(${target} PUBLIC memprof_options ${arg_USES} ${arg_LINKS})
  if(NOT arg_HOT)
    target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
  endif()
  foreach(file IN LISTS arg_EMBEDS)
    file(READ "${folder}/${file}" text)
    file(CONFIGURE OUTPUT "${PROJECT_BINARY_DIR}/headers/${target}/embedded/${file}.inc"
      CONTENT "R\"embedded(@text@)embedded\"\n" @ONLY)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${folder}/${file}")
  endforeach()
endfunction()

# A shared library that exports only what the version script `exports` names.
function(memprof_export_only target exports)
  cmake_path(ABSOLUTE_PATH exports)
  target_link_options(${target} PRIVATE "-Wl,--version-script=${exports}")
  set_target_properties(${target} PROPERTIES LINK_DEPENDS "${exports}")
endfunction()

# One of the two libraries that programs link. The SOVERSION goes up when a public struct grows.
function(memprof_public_library name)
  add_library(memprof::${name} ALIAS memprof_${name})
  memprof_export_only(memprof_${name} "${PROJECT_SOURCE_DIR}/cmake/exports.map")
  set_target_properties(memprof_${name} PROPERTIES EXPORT_NAME ${name} SOVERSION 1)
endfunction()

# Compiles a .cu file for every card from sm_75 to sm_120, and sets `variable` to the object.
# A register spill or any other use of local memory fails the build. The runtime is left to the
# final link, where it is the shared one: a static runtime would bypass the virtual GPU.
function(memprof_compile_cuda variable source)
  cmake_path(GET source STEM name)
  set(object "${CMAKE_CURRENT_BINARY_DIR}/${name}.cu.o")
  set(architectures -gencode=arch=compute_120,code=compute_120)
  foreach(sm 75 80 86 89 90 100 120)
    list(APPEND architectures -gencode=arch=compute_${sm},code=sm_${sm})
  endforeach()
  add_custom_command(OUTPUT "${object}"
    COMMAND "${CudaParts_NVCC}" -ccbin "${CMAKE_CXX_COMPILER}" -std=c++20 -O3 ${architectures}
      -Xptxas=--warn-on-spills,--warn-on-local-memory-usage,--warning-as-error
      -Xcompiler=-fPIC "-I${PROJECT_SOURCE_DIR}" -MD -MF "${object}.d"
      -c "${PROJECT_SOURCE_DIR}/${source}" -o "${object}"
    DEPENDS "${PROJECT_SOURCE_DIR}/${source}"
    DEPFILE "${object}.d"
    COMMENT "Compiling ${source} with nvcc"
    VERBATIM)
  set(${variable} "${object}" PARENT_SCOPE)
endfunction()

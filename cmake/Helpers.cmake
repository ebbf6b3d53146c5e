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
target_compile_definitions(memprof_options INTERFACE MEMPROF_VERSION="${PROJECT_VERSION}")
target_include_directories(memprof_options INTERFACE
  "${PROJECT_SOURCE_DIR}/libprofiler/include" "${PROJECT_BINARY_DIR}/headers/built_with")
target_link_libraries(memprof_options INTERFACE Threads::Threads ${CMAKE_DL_LIBS})
# GCC spends a tenth of its time on collecting garbage that it has room for.
target_compile_options(memprof_options INTERFACE $<$<CXX_COMPILER_ID:GNU>:--param=ggc-min-heapsize=1048576>)
target_link_options(memprof_options INTERFACE -Wl,--as-needed,--gc-sections)

# Adds the .cpp files of each folder to `target`. They are compiled as one file, because parsing and
# instantiating headers is most of the work; so names in their anonymous namespaces must differ.
function(memprof_sources target)
  list(TRANSFORM ARGN APPEND "/*.cpp")
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  list(FILTER sources EXCLUDE REGEX "_main\\.cpp$")
  target_sources(${target} PRIVATE ${sources})
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${MEMPROF_UNITY_BUILD} UNITY_BUILD_BATCH_SIZE 0)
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

# Sets a release's optimisation for `target`: to the level given, or else to -Og.
function(memprof_optimise target)
  target_compile_options(${target} PRIVATE "$<$<CONFIG:Release>:-Og;${ARGN}>")
endfunction()

# The headers that nearly every folder parses.
file(CONFIGURE OUTPUT "${PROJECT_BINARY_DIR}/precompiled.cpp" CONTENT "")
add_library(memprof_precompiled OBJECT "${PROJECT_BINARY_DIR}/precompiled.cpp")
target_link_libraries(memprof_precompiled PRIVATE memprof_options nlohmann_json::nlohmann_json fmt::fmt)
target_precompile_headers(memprof_precompiled PRIVATE <fmt/format.h> <nlohmann/json.hpp> <chrono>
  <condition_variable> <filesystem> <fstream> <ranges> <set> <span> <thread> <variant>)
memprof_optimise(memprof_precompiled)

# Makes the archive memprof.NAME of a folder. It can include only what it links.
#
#   USES      other folders, by name
#   LINKS     other libraries
#   PARTS     subfolders
#   EMBEDS    data files, each as a string literal: #include "embedded/NAME.inc"
#   LEVEL     the optimisation of a release; by default -Og, as most folders only steer
#   TORCH     it includes LibTorch, and so another fmt than the precompiled one
function(memprof_folder folder)
  cmake_parse_arguments(PARSE_ARGV 1 arg TORCH LEVEL "USES;LINKS;PARTS;EMBEDS")
  cmake_path(GET folder FILENAME name)
  set(target memprof.${name})
  add_library(${target} STATIC)
  list(TRANSFORM arg_PARTS PREPEND "${folder}/")
  list(TRANSFORM arg_USES PREPEND memprof.)
  memprof_sources(${target} ${folder} ${arg_PARTS})
  memprof_headers(${target} ${folder})
  target_link_libraries(${target} PUBLIC memprof_options ${arg_USES} ${arg_LINKS})
  memprof_optimise(${target} ${arg_LEVEL})
  # GCC 12 crashes at -O2 on headers that it precompiled at -Og.
  if(NOT arg_TORCH AND NOT arg_LEVEL STREQUAL "-O2")
    target_precompile_headers(${target} REUSE_FROM memprof_precompiled)
  endif()
  foreach(file IN LISTS arg_EMBEDS)
    file(READ "${folder}/${file}" text)
    cmake_path(GET file FILENAME embedded)
    file(CONFIGURE OUTPUT "${PROJECT_BINARY_DIR}/headers/${target}/embedded/${embedded}.inc"
      CONTENT "R\"embedded(@text@)embedded\"\n" @ONLY)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${folder}/${file}")
  endforeach()
endfunction()

# Makes the archive of a runtime's folder, and links it into `program`, where it registers itself.
# Further arguments are other folders that it uses.
function(memprof_runtime folder program)
  cmake_path(GET folder FILENAME name)
  cmake_path(ABSOLUTE_PATH folder OUTPUT_VARIABLE place)
  file(GLOB tables RELATIVE "${place}" "${place}/*.json")
  memprof_folder(${folder} USES runtimes ${ARGN} EMBEDS ${tables})
  target_link_options(memprof.${name} INTERFACE LINKER:--undefined=memprof_runtime_${name})
  target_link_libraries(${program} PUBLIC memprof.${name})
endfunction()

# Puts a folder's Python files where a program under `exec`, and the installed engine, find them.
function(memprof_copy_python folder)
  cmake_path(ABSOLUTE_PATH folder NORMALIZE)
  file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE "${folder}" "${folder}/*.py")
  foreach(file ${files})
    configure_file("${folder}/${file}" "${MEMPROF_PRIVATE_DIR}/exec/${file}" COPYONLY)
  endforeach()
endfunction()

# A shared library that exports only what the version script `exports` names.
function(memprof_export_only target exports)
  cmake_path(ABSOLUTE_PATH exports)
  target_link_options(${target} PRIVATE "-Wl,--version-script=${exports}")
  set_target_properties(${target} PROPERTIES LINK_DEPENDS "${exports}")
endfunction()

# It goes up when a public struct grows.
set(MEMPROF_SOVERSION 2)

# One of the libraries that programs link.
function(memprof_public_library name)
  add_library(memprof::${name} ALIAS memprof_${name})
  memprof_export_only(memprof_${name} "${PROJECT_SOURCE_DIR}/cmake/exports.map")
  set_target_properties(memprof_${name} PROPERTIES EXPORT_NAME ${name} SOVERSION ${MEMPROF_SOVERSION})
endfunction()

# Compiles a .cu file for every card from sm_75 to sm_120, and sets `variable` to the object.
# A register spill or any other use of local memory fails the build. The runtime is left to the
# final link, where it is the shared one: a static runtime would bypass the virtual GPU.
function(memprof_compile_cuda variable source)
  cmake_path(GET source STEM name)
  set(object "${CMAKE_CURRENT_BINARY_DIR}/${name}.cu.o")
  # Making PTX takes most of the time, and within each of these groups it is the same.
  set(architectures -gencode=arch=compute_75,code=sm_75
    -gencode=arch=compute_80,code=[sm_80,sm_86,sm_89,sm_90]
    -gencode=arch=compute_100,code=[sm_100,sm_120,compute_100])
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

# Defines the target llama_cpp, for the worker that sizes GGUF models. Its libraries are those of an
# installed llama.cpp of the pinned version, or else are built. Its headers always come from the
# source, since llama.cpp installs only the public ones. Nothing is fetched until a build needs it.

option(MEMPROF_LLAMA_CPP_ON_DEMAND "Leave the target memprof-llama out of `all`" OFF)
set(MEMPROF_LLAMA_CPP_CACHE "${PROJECT_BINARY_DIR}" CACHE PATH "Where llama.cpp is unpacked and built")
set(MEMPROF_LLAMA_CPP_SOURCE "" CACHE PATH "llama.cpp's source, in place of a download")

set(pin "${CMAKE_CURRENT_LIST_DIR}/requirements/llama_cpp.txt")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${pin}")
file(READ "${pin}" pinned)
string(REGEX MATCH "# llama.cpp ([0-9.]+)" _ "${pinned}")
set(MEMPROF_LLAMA_CPP_VERSION "${CMAKE_MATCH_1}")
set(home "${MEMPROF_LLAMA_CPP_CACHE}/llama.cpp-${MEMPROF_LLAMA_CPP_VERSION}")

set(MEMPROF_LLAMA_CPP_TREE "${MEMPROF_LLAMA_CPP_SOURCE}")
set(downloaded "")
if(NOT MEMPROF_LLAMA_CPP_SOURCE)
  find_package(Python3 QUIET COMPONENTS Interpreter)
  set(MEMPROF_LLAMA_CPP_TREE "${home}/source")
  set(downloaded "${home}/source/CMakeLists.txt")
  add_custom_command(OUTPUT "${downloaded}" USES_TERMINAL VERBATIM COMMENT "Finding llama.cpp's source"
    COMMAND "${CMAKE_COMMAND}" "-DPIN=${pin}" "-DSOURCE=${home}/source" "-DPYTHON=${Python3_EXECUTABLE}"
      -P "${CMAKE_CURRENT_LIST_DIR}/llama_cpp/Download.cmake")
endif()
add_custom_target(llama_cpp_source DEPENDS ${downloaded})

add_library(llama_cpp INTERFACE)
add_dependencies(llama_cpp llama_cpp_source)
foreach(folder common include src ggml/include ggml/src tools/mtmd)
  target_include_directories(llama_cpp SYSTEM INTERFACE "${MEMPROF_LLAMA_CPP_TREE}/${folder}")
endforeach()

# A wheel must carry its own.
if(NOT SKBUILD)
  find_package(llama ${MEMPROF_LLAMA_CPP_VERSION} EXACT QUIET CONFIG)
endif()
if(llama_FOUND)
  foreach(name llama-common mtmd llama ggml ggml-base)
    find_library(llama_cpp_${name} ${name} HINTS "${LLAMA_LIB_DIR}" REQUIRED)
    target_link_libraries(llama_cpp INTERFACE "${llama_cpp_${name}}")
  endforeach()
  # An RPATH, unlike a RUNPATH, also finds those libraries' own.
  target_link_options(llama_cpp INTERFACE -Wl,--disable-new-dtags)
  return()
endif()

# Builds with one compiler share a folder.
string(MD5 recipe "${CMAKE_CXX_COMPILER} ${CMAKE_GENERATOR} ${PROJECT_SOURCE_DIR} ${MEMPROF_LLAMA_CPP_TREE}")
set(built "${home}/${recipe}")
string(REGEX REPLACE "clang\\+\\+([^/]*)$" "clang\\1" c_compiler "${CMAKE_CXX_COMPILER}")
string(REGEX REPLACE "g\\+\\+([^/]*)$" "gcc\\1" c_compiler "${c_compiler}")
string(REGEX REPLACE "c\\+\\+([^/]*)$" "cc\\1" c_compiler "${c_compiler}")
set(archives llama-common llama-common-base cpp-httplib mtmd vendor-hash llama ggml ggml-cpu ggml-base)
list(TRANSFORM archives REPLACE ".+" "${built}/lib/lib\\0.a")
set(parts "${CMAKE_CURRENT_LIST_DIR}/llama_cpp")
add_custom_command(OUTPUT ${archives} DEPENDS "${parts}/CMakeLists.txt" USES_TERMINAL VERBATIM
  COMMENT "Building llama.cpp ${MEMPROF_LLAMA_CPP_VERSION}, which takes about 6 CPU-minutes the first time"
  COMMAND "${CMAKE_COMMAND}" -S "${parts}" -B "${built}" -G "${CMAKE_GENERATOR}" --log-level=ERROR -Wno-dev
    -DCMAKE_BUILD_TYPE=None "-DSOURCE=${MEMPROF_LLAMA_CPP_TREE}" "-DCMAKE_MAKE_PROGRAM=${CMAKE_MAKE_PROGRAM}"
    "-DCMAKE_C_COMPILER=${c_compiler}" "-DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER}"
  COMMAND "${CMAKE_COMMAND}" --build "${built}")
add_custom_target(llama_cpp_libraries DEPENDS ${archives})
add_dependencies(llama_cpp_libraries llama_cpp_source)
add_dependencies(llama_cpp llama_cpp_libraries)
# libllama comes first too, so that its optimised copies of the standard templates are the ones kept.
target_link_libraries(llama_cpp INTERFACE "${built}/lib/libllama.a" ${archives})

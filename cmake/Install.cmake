# Installs a tree that can be moved: each file finds the others relative to itself.

include(CMakePackageConfigHelpers)

# Where LibTorch and CUDA are. In a wheel they are its neighbours in site-packages.
if(LibTorch_FOUND AND NOT SKBUILD)
  foreach(library LibTorch_c10 CudaParts_CUDART CudaParts_CUPTI)
    cmake_path(GET ${library} PARENT_PATH folder)
    list(APPEND libtorch_folders "${folder}")
  endforeach()
  set(libtorch_fallback "\"${LibTorch_INCLUDE_DIR}/..\"")
endif()

# Installs a target, if this build has it, into `folder` of the prefix. The rest goes to install().
function(memprof_install target folder)
  if(NOT TARGET ${target})
    return()
  endif()
  string(REGEX REPLACE "[^/]+" ".." root "${folder}")
  set(paths "$ORIGIN/${root}/lib" ${libtorch_folders})
  if(SKBUILD)
    list(APPEND paths "$ORIGIN/${root}/lib/memprof/bundled")
    if(LibTorch_FOUND)
      list(APPEND paths "$ORIGIN/${root}/../torch/lib" "$ORIGIN/${root}/../nvidia/cu13/lib")
    endif()
    # An RPATH, unlike a RUNPATH, also serves the bundled libraries' own dependencies.
    target_link_options(${target} PRIVATE -Wl,--disable-new-dtags)
    # Where the libraries to bundle are looked for: CMake skips a path that starts with its padding.
    set_property(TARGET ${target} APPEND PROPERTY BUILD_RPATH "${Utf8proc_LIBDIR}")
  else()
    set_target_properties(${target} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  endif()
  set_target_properties(${target} PROPERTIES INSTALL_RPATH "${paths}")
  install(TARGETS ${target} ${ARGN} DESTINATION ${folder} INCLUDES DESTINATION include)
endfunction()

memprof_install(memprof bin RUNTIME_DEPENDENCY_SET bundled)
memprof_install(memprof-worker bin RUNTIME_DEPENDENCY_SET bundled)
memprof_install(memprof-engine lib/memprof)
memprof_install(memprof-llama lib/memprof RUNTIME_DEPENDENCY_SET bundled OPTIONAL)
# With those of the libraries that it has compiled in.
foreach(licence LICENSE licenses/LICENSE-jsonhpp vendor/cpp-httplib/LICENSE)
  string(REPLACE "/" "-" name "${licence}")
  install(FILES "${MEMPROF_LLAMA_CPP_TREE}/${licence}" DESTINATION lib/memprof/licences/llama.cpp RENAME "${name}" OPTIONAL)
endforeach()
if(SKBUILD)
  # In a wheel, a link would be a second copy.
  set(without_link LIBRARY NAMELINK_SKIP)
endif()
memprof_install(memprof_cuda lib EXPORT memprof RUNTIME_DEPENDENCY_SET bundled ${without_link})
memprof_install(memprof_hook lib/memprof/exec)
memprof_install(memprof_stored lib/memprof/exec)
install(TARGETS memprof_exec memprof_shortcut LIBRARY DESTINATION lib/memprof/exec)
install(TARGETS memprof_virtual_gpu memprof_virtual_driver memprof_virtual_nvml
  LIBRARY DESTINATION lib/memprof/virtual-gpu)
install(DIRECTORY "${PROJECT_SOURCE_DIR}/libprofiler/src/exec/python/" "${PROJECT_SOURCE_DIR}/models/engine/installed/"
  DESTINATION lib/memprof/exec FILES_MATCHING PATTERN "*.py" PATTERN __pycache__ EXCLUDE)

# A wheel carries the libraries that a machine may lack, with their licences.
if(SKBUILD)
  # Those of the targets that link LibTorch, whose own libraries must stay out.
  set(beside_libtorch ${Highway_LINK_LIBRARIES} ${Libunwind_LINK_LIBRARIES})
  foreach(library IN LISTS beside_libtorch)
    cmake_path(GET library STEM name)
    file(REAL_PATH "${library}" real)
    execute_process(COMMAND "${CMAKE_OBJDUMP}" -p "${real}" OUTPUT_VARIABLE header COMMAND_ERROR_IS_FATAL ANY)
    string(REGEX MATCH "SONAME +([^\n]+)" _ "${header}")
    add_library(bundled_${name} SHARED IMPORTED)
    set_target_properties(bundled_${name} PROPERTIES IMPORTED_LOCATION "${real}" IMPORTED_SONAME "${CMAKE_MATCH_1}")
    install(IMPORTED_RUNTIME_ARTIFACTS bundled_${name} RUNTIME_DEPENDENCY_SET bundled LIBRARY DESTINATION lib/memprof/bundled)
  endforeach()
  install(RUNTIME_DEPENDENCY_SET bundled DESTINATION lib/memprof/bundled
    PRE_EXCLUDE_REGEXES "^(ld-linux.*|lib(c|m|dl|rt|pthread|resolv|gcc_s|stdc\\+\\+|c10))\\.so")
  install(CODE "set(libraries_prefix \"${Utf8proc_PREFIX}\")")
  install(SCRIPT "${PROJECT_SOURCE_DIR}/cmake/wheel/TidyBundle.cmake")
endif()

if(MEMPROF_LIGHT_WHEEL)
  install(FILES "${PROJECT_SOURCE_DIR}/cmake/wheel/memprof/__init__.py" DESTINATION .)
else()
  memprof_install(memprof_core lib EXPORT memprof)
  install(DIRECTORY "${PROJECT_SOURCE_DIR}/models/include/memprof" DESTINATION include)
endif()
memprof_install(memprof_profiler lib EXPORT memprof)
install(DIRECTORY "${PROJECT_SOURCE_DIR}/libprofiler/include/memprof" DESTINATION include)
configure_file("${PROJECT_SOURCE_DIR}/cmake/memprofConfig.cmake.in" memprofConfig.cmake @ONLY)
write_basic_package_version_file(memprofConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(EXPORT memprof NAMESPACE memprof:: FILE memprofTargets.cmake DESTINATION lib/cmake/memprof)
install(FILES "${PROJECT_BINARY_DIR}/memprofConfig.cmake" "${PROJECT_BINARY_DIR}/memprofConfigVersion.cmake"
  "${PROJECT_SOURCE_DIR}/cmake/FindLibTorch.cmake" DESTINATION lib/cmake/memprof)

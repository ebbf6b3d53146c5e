# Installs a tree that can be moved: each file finds the others relative to itself.

include(CMakePackageConfigHelpers)

# Where LibTorch and CUDA are. In a wheel they are its neighbours in site-packages.
cmake_path(GET LibTorch_c10 PARENT_PATH libtorch_lib)
cmake_path(GET CudaParts_CUDART PARENT_PATH cudart_lib)
cmake_path(GET CudaParts_CUPTI PARENT_PATH cupti_lib)
if(NOT SKBUILD)
  set(libtorch_fallback "\"${libtorch_lib}/..\"")
endif()

# `root` is the way from the target's folder up to the prefix.
function(memprof_install_rpath target root)
  set(paths "$ORIGIN/${root}/lib")
  if(SKBUILD)
    list(APPEND paths "$ORIGIN/${root}/lib/memprof/bundled" "$ORIGIN/${root}/../torch/lib"
      "$ORIGIN/${root}/../nvidia/cu13/lib")
    # An RPATH, unlike a RUNPATH, also serves the bundled libraries' own dependencies.
    target_link_options(${target} PRIVATE -Wl,--disable-new-dtags)
  else()
    list(APPEND paths "${libtorch_lib}" "${cudart_lib}" "${cupti_lib}")
    set_target_properties(${target} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  endif()
  set_target_properties(${target} PROPERTIES INSTALL_RPATH "${paths}")
endfunction()

foreach(target memprof memprof-worker memprof_core memprof_profiler)
  memprof_install_rpath(${target} ..)
endforeach()
memprof_install_rpath(memprof-engine ../..)
memprof_install_rpath(memprof_agent ../..)
memprof_install_rpath(memprof_hook ../../..)

install(TARGETS memprof_core memprof_profiler EXPORT memprof LIBRARY DESTINATION lib INCLUDES DESTINATION include)
install(TARGETS memprof memprof-worker RUNTIME_DEPENDENCY_SET bundled RUNTIME DESTINATION bin)
install(TARGETS memprof-engine RUNTIME DESTINATION lib/memprof)
install(TARGETS memprof_virtual_gpu memprof_virtual_driver memprof_virtual_nvml
  LIBRARY DESTINATION lib/memprof/virtual-gpu)
install(TARGETS memprof_agent LIBRARY DESTINATION lib/memprof)
install(TARGETS memprof_exec memprof_hook memprof_stored LIBRARY DESTINATION lib/memprof/exec)
install(DIRECTORY "${PROJECT_SOURCE_DIR}/libprofiler/src/exec/python/" "${PROJECT_SOURCE_DIR}/models/engine/installed/"
  DESTINATION lib/memprof/exec FILES_MATCHING PATTERN "*.py" PATTERN __pycache__ EXCLUDE)
install(DIRECTORY "${PROJECT_SOURCE_DIR}/libprofiler/include/memprof" "${PROJECT_SOURCE_DIR}/models/include/memprof"
  DESTINATION include)

configure_file("${PROJECT_SOURCE_DIR}/cmake/memprofConfig.cmake.in" memprofConfig.cmake @ONLY)
write_basic_package_version_file(memprofConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(EXPORT memprof NAMESPACE memprof:: FILE memprofTargets.cmake DESTINATION lib/cmake/memprof)
install(FILES "${PROJECT_BINARY_DIR}/memprofConfig.cmake" "${PROJECT_BINARY_DIR}/memprofConfigVersion.cmake"
  "${PROJECT_SOURCE_DIR}/cmake/FindLibTorch.cmake" DESTINATION lib/cmake/memprof)

# A wheel carries the libraries that a machine may lack, with their licences where dpkg has them.
if(SKBUILD)
  file(REAL_PATH "${Highway_LINK_LIBRARIES}" highway)
  string(REGEX MATCH "libhwy\\.so\\.[0-9]+" highway_name "${highway}")
  install(FILES "${highway}" DESTINATION lib/memprof/bundled RENAME "${highway_name}")
  install(RUNTIME_DEPENDENCY_SET bundled DESTINATION lib/memprof/bundled
    PRE_EXCLUDE_REGEXES "^(ld-linux.*|lib(c|m|dl|rt|pthread|resolv|gcc_s|stdc\\+\\+|c10))\\.so")
  install(SCRIPT "${PROJECT_SOURCE_DIR}/cmake/wheel/TidyBundle.cmake")
endif()

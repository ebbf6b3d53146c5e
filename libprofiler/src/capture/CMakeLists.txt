# What both Profilers share. Each library takes its objects, since they have public functions.
add_library(memprof.capture STATIC)
memprof_sources(memprof.capture .)
memprof_headers(memprof.capture .)
target_link_libraries(memprof.capture
  PUBLIC memprof.analysis memprof.recording PRIVATE memprof.exec CudaParts::nvtx PkgConfig::Libdw)
target_precompile_headers(memprof.capture REUSE_FROM memprof_precompiled)
memprof_optimise(memprof.capture -O1)

# It carries the profile's public functions too, so that the light wheel needs no other library.
add_library(memprof_cuda SHARED $<TARGET_OBJECTS:memprof.capture> $<TARGET_OBJECTS:memprof.profile>)
memprof_public_library(cuda)
memprof_sources(memprof_cuda cuda)
target_link_libraries(memprof_cuda PRIVATE "$<BUILD_INTERFACE:memprof.capture;memprof.exec;CudaParts::tools>")
target_compile_definitions(memprof_cuda PUBLIC MEMPROF_WITHOUT_LIBTORCH)
target_compile_features(memprof_cuda PUBLIC cxx_std_20)
target_include_directories(memprof_cuda INTERFACE "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/libprofiler/include>")
target_link_options(memprof_cuda PRIVATE -Wl,--exclude-libs,ALL)
memprof_optimise(memprof_cuda)

if(NOT LibTorch_FOUND)
  return()
endif()
add_library(memprof_profiler SHARED $<TARGET_OBJECTS:memprof.capture>)
memprof_public_library(profiler)
# With its own copy of the ledger in the same unit, an event's whole path is inlined in the hook.
memprof_sources(memprof_profiler torch ../recording)
target_link_libraries(memprof_profiler
  PUBLIC LibTorch::LibTorch
  INTERFACE memprof_core
  PRIVATE "$<BUILD_INTERFACE:memprof.capture;CudaParts::cudart;CudaParts::cupti>")
target_link_options(memprof_profiler PRIVATE -Wl,--exclude-libs,ALL)

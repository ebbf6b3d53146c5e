# This folder is what both Profilers share, and each compiles it with its own.
add_library(memprof.capture INTERFACE)
memprof_headers(memprof.capture .)
target_link_libraries(memprof.capture INTERFACE memprof.analysis tsl::robin_map CudaParts::nvtx)
target_include_directories(memprof.capture INTERFACE
  $<TARGET_PROPERTY:memprof.recording,INTERFACE_INCLUDE_DIRECTORIES>
  $<TARGET_PROPERTY:memprof.exec,INTERFACE_INCLUDE_DIRECTORIES>)

# It carries the profile's public functions too, so that the light wheel needs no other library.
add_library(memprof_cuda SHARED $<TARGET_OBJECTS:memprof.profile>)
memprof_public_library(cuda)
memprof_sources(memprof_cuda . cuda)
target_link_libraries(memprof_cuda PRIVATE "$<BUILD_INTERFACE:memprof.capture;memprof.recording;CudaParts::tools;Libdw>")
target_compile_definitions(memprof_cuda PUBLIC MEMPROF_WITHOUT_LIBTORCH)
target_compile_features(memprof_cuda PUBLIC cxx_std_20)
target_include_directories(memprof_cuda INTERFACE "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/libprofiler/include>")
target_link_options(memprof_cuda PRIVATE -Wl,--exclude-libs,ALL)
memprof_optimise(memprof_cuda)

if(NOT LibTorch_FOUND)
  return()
endif()
add_library(memprof_profiler SHARED)
memprof_public_library(profiler)
# With its own copy of the ledger in the same unit, an event's whole path is inlined in the hook.
memprof_sources(memprof_profiler . torch ../recording)
target_link_libraries(memprof_profiler
  PUBLIC LibTorch::LibTorch
  INTERFACE memprof_core
  PRIVATE "$<BUILD_INTERFACE:memprof.capture;CudaParts::cudart;CudaParts::cupti;Libdw>")
target_link_options(memprof_profiler PRIVATE -Wl,--exclude-libs,ALL)

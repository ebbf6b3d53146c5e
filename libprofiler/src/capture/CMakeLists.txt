add_library(memprof.capture INTERFACE)
memprof_headers(memprof.capture .)
target_link_libraries(memprof.capture INTERFACE memprof.analysis tsl::robin_map)
target_include_directories(memprof.capture INTERFACE
  $<TARGET_PROPERTY:memprof.recording,INTERFACE_INCLUDE_DIRECTORIES>)

add_library(memprof_profiler SHARED)
memprof_public_library(profiler)
# With its own copy of the ledger in the same unit, an event's whole path is inlined in the hook.
memprof_sources(memprof_profiler . ../recording)
target_link_libraries(memprof_profiler
  PUBLIC LibTorch::LibTorch
  INTERFACE memprof_core
  PRIVATE "$<BUILD_INTERFACE:memprof.capture;CudaParts::cudart;CudaParts::cupti;PkgConfig::Libdw>")
target_link_options(memprof_profiler PRIVATE -Wl,--exclude-libs,ALL)

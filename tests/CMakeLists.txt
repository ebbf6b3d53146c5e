find_package(GTest REQUIRED CONFIG)
find_path(RapidCheck_INCLUDE_DIR rapidcheck.h REQUIRED)
find_library(RapidCheck_LIBRARY rapidcheck REQUIRED)

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
# Tests take longer to compile than to run.
add_compile_options(-O0)

memprof_sources(core_test_sources
  tests/analysis tests/cli tests/job tests/ledger tests/models tests/profile tests/virtual_gpu)
# These compile core again, under sanitizers.
add_executable(core_tests ${core_test_sources} kernels/cpu_test.cpp kernels/cuda_on_host_test.cpp
  capture/activity_log_test.cpp
  ../libprofiler/src/capture/activity_log.cpp ../libprofiler/src/virtual_gpu/arena.cpp
  $<TARGET_PROPERTY:memprof_internal,SOURCES> ../cli/render/text.cpp)
set_source_files_properties(kernels/cuda_on_host_test.cpp PROPERTIES
  COMPILE_OPTIONS "-O1;-fno-strict-aliasing;-Wno-unknown-pragmas")
set_source_files_properties(${PROJECT_SOURCE_DIR}/tests/virtual_gpu/arena_test.cpp PROPERTIES
  COMPILE_DEFINITIONS FIXTURES_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
target_include_directories(core_tests SYSTEM PRIVATE "${RapidCheck_INCLUDE_DIR}")
target_link_libraries(core_tests PRIVATE
  memprof_internal memprof_cpu_kernels CudaParts::cupti GTest::gmock_main "${RapidCheck_LIBRARY}")

memprof_sources(ledger_sources libprofiler/src/ledger)
add_executable(thread_tests capture/session_threads_test.cpp ${ledger_sources}
  ../libprofiler/src/capture/phase_book.cpp ../libprofiler/src/capture/session.cpp
  ../libprofiler/src/capture/slots.cpp)
target_link_libraries(thread_tests PRIVATE memprof_internal GTest::gmock_main)

function(add_sanitized_test target sanitizers)
  target_compile_options(${target} PRIVATE -fsanitize=${sanitizers} -fno-sanitize-recover=all)
  target_link_options(${target} PRIVATE -fsanitize=${sanitizers})
  # GCC 12's sanitizers cannot start under the address randomisation of newer kernels.
  add_test(NAME ${target} COMMAND setarch -R $<TARGET_FILE:${target}>)
endfunction()
add_sanitized_test(core_tests address,undefined)
add_sanitized_test(thread_tests thread)

add_executable(torch_tests capture/host_program_test.cpp capture/profiler_test.cpp
  kernels/dispatch_test.cpp runner/runner_test.cpp)
target_link_libraries(torch_tests PRIVATE memprof_runner GTest::gmock_main)
add_test(NAME torch_on_virtual_gpu COMMAND torch_tests --gtest_filter=-RealGpu.*)
set_tests_properties(torch_on_virtual_gpu PROPERTIES ENVIRONMENT
  "LD_LIBRARY_PATH=${MEMPROF_VIRTUAL_GPU_DIR};LD_PRELOAD=libmemprof_virtual_gpu.so;MEMPROF_VIRTUAL_GPU=7.5,40,15637086208,139460608,Tesla T4;MEMPROF_VIRTUAL_GPU_COUNT=2")
add_test(NAME kernels_on_real_gpu COMMAND torch_tests --gtest_filter=RealGpu.*)
set_tests_properties(kernels_on_real_gpu PROPERTIES SKIP_REGULAR_EXPRESSION "SKIPPED")

# What the tests in e2e/ run.
add_executable(dump_logits support/dump_logits.cpp)
target_link_libraries(dump_logits PRIVATE memprof_decoder)
add_executable(job_from_core support/job_from_core.cpp)
target_link_libraries(job_from_core PRIVATE memprof::core)
add_executable(toy_server support/toy_server.cpp)
target_link_libraries(toy_server PRIVATE memprof::profiler)
add_subdirectory(../docs/examples examples)
memprof_compile_cuda(own_kernel tests/support/own_kernel.cu)
add_library(own_kernel STATIC "${own_kernel}")
set_target_properties(own_kernel PROPERTIES LINKER_LANGUAGE CXX)
add_executable(plain_libtorch support/plain_libtorch.cpp)
target_link_libraries(plain_libtorch PRIVATE own_kernel LibTorch::LibTorch CudaParts::cudart)
add_executable(plain_cuda support/plain_cuda.cpp)
target_link_libraries(plain_cuda PRIVATE own_kernel CudaParts::cudart)
add_executable(static_cuda support/plain_cuda.cpp)
cmake_path(REPLACE_FILENAME CudaParts_CUDART libcudart_static.a OUTPUT_VARIABLE static_runtime)
target_link_libraries(static_cuda PRIVATE own_kernel "${static_runtime}" Threads::Threads ${CMAKE_DL_LIBS})
foreach(double cupti nvml nvtx)
  add_library(${double}_double SHARED doubles/${double}.cpp)
  target_link_libraries(${double}_double PRIVATE memprof_options CudaParts::headers)
  set_target_properties(${double}_double PROPERTIES CXX_VISIBILITY_PRESET default)
endforeach()
# The virtual GPU's own stand-in supplies the calls that LibTorch makes.
target_sources(nvml_double PRIVATE ../libprofiler/src/virtual_gpu/nvml.cpp)
set_target_properties(nvml_double PROPERTIES OUTPUT_NAME nvidia-ml SUFFIX .so.1
  LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/nvml")

# Compiled here for the linter's sake; fuzz/ has the build that runs them.
add_library(fuzz_targets OBJECT fuzz/config.cpp fuzz/safetensors.cpp fuzz/snapshot.cpp)
target_link_libraries(fuzz_targets PRIVATE memprof_internal)

add_custom_target(gpu_check DEPENDS torch_tests kernel_bench)
add_custom_target(tests DEPENDS core_tests thread_tests dump_logits job_from_core toy_server
  plain_cuda plain_libtorch static_cuda decode_loop torchscript cupti_double nvml_double nvtx_double)
add_dependencies(tests gpu_check)
add_subdirectory(top)

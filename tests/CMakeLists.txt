find_package(GTest REQUIRED CONFIG)
find_path(RapidCheck_INCLUDE_DIR rapidcheck.h REQUIRED)
find_library(RapidCheck_LIBRARY rapidcheck REQUIRED)

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
# Tests take longer to compile than to run.
add_compile_options(-O0)

add_library(test_headers INTERFACE)
memprof_headers(test_headers support)
add_library(test_support INTERFACE)
target_include_directories(test_support SYSTEM INTERFACE "${RapidCheck_INCLUDE_DIR}")
target_link_libraries(test_support INTERFACE test_headers GTest::gmock_main "${RapidCheck_LIBRARY}")
target_compile_definitions(test_support INTERFACE TESTS_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}")

# The library's tests, which every LibTorch can build.
add_executable(torch_tests capture/host_program_test.cpp capture/profiler_test.cpp)
set_target_properties(torch_tests PROPERTIES UNITY_BUILD ${MEMPROF_UNITY_BUILD} UNITY_BUILD_BATCH_SIZE 0)
target_link_libraries(torch_tests PRIVATE
  test_support memprof_options memprof::profiler memprof.virtual_gpu CudaParts::cudart)
add_test(NAME torch_on_virtual_gpu COMMAND torch_tests --gtest_filter=-*RealGpu.*)
set_tests_properties(torch_on_virtual_gpu PROPERTIES ENVIRONMENT
  "LD_LIBRARY_PATH=${MEMPROF_VIRTUAL_GPU_DIR};LD_PRELOAD=libmemprof_virtual_gpu.so;MEMPROF_VIRTUAL_GPU=7.5,40,15637086208,139460608,Tesla T4;MEMPROF_VIRTUAL_GPU_COUNT=2")
add_executable(released_api support/released_api.cpp)
target_link_libraries(released_api PRIVATE memprof::profiler)
add_subdirectory(../docs/examples examples)
add_custom_target(library_tests)
add_dependencies(library_tests torch_tests released_api decode_loop torchscript
  memprof_virtual_driver memprof_virtual_nvml)
add_custom_target(tests)
add_dependencies(tests library_tests)
if(NOT MEMPROF_ENGINE)
  return()
endif()

add_test(NAME released_api COMMAND released_api)
add_dependencies(released_api memprof-worker memprof-engine)
add_dependencies(tests memprof-llama)

add_library(nvml_fleet SHARED doubles/nvml_fleet.cpp)
target_link_libraries(nvml_fleet PRIVATE memprof_options CudaParts::headers)
target_compile_options(nvml_fleet PRIVATE -O1)
set_target_properties(nvml_fleet PROPERTIES OUTPUT_NAME nvidia-ml SUFFIX .so.1
  CXX_VISIBILITY_PRESET default LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/nvml-fleet")

# Everything that needs no LibTorch. ./dev runs it, and the fuzzers, from a build under sanitizers.
add_executable(core_tests kernels/cpu_test.cpp kernels/cuda_on_host_test.cpp capture/activity_log_test.cpp
  ../libprofiler/src/capture/torch/activity_log.cpp ../libprofiler/src/virtual_gpu/arena.cpp)
memprof_sources(core_tests
  analysis architecture base formats profile questions recording render top virtual_gpu)
set_source_files_properties(kernels/cuda_on_host_test.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
  COMPILE_OPTIONS "-O1;-fno-strict-aliasing;-Wno-unknown-pragmas")
target_link_libraries(core_tests PRIVATE
  test_support memprof.top memprof.request memprof.recording memprof.capture memprof.cpu_kernels CudaParts::cupti)
target_compile_definitions(core_tests PRIVATE NVML_FLEET="$<TARGET_FILE:nvml_fleet>")
add_dependencies(core_tests nvml_fleet)
# Sanitizers of this age cannot start under the address randomisation of newer kernels.
add_test(NAME core_tests COMMAND setarch -R $<TARGET_FILE:core_tests>)

add_custom_target(fuzzers)
foreach(reader command config fdinfo gguf load_log safetensors snapshot telemetry windows_counters)
  add_executable(fuzz_${reader} fuzz/${reader}.cpp)
  target_link_libraries(fuzz_${reader} PRIVATE memprof.top memprof.request -fsanitize=fuzzer)
  add_dependencies(fuzzers fuzz_${reader})
endforeach()

add_executable(thread_tests capture/slots_test.cpp ../libprofiler/src/capture/slots.cpp)
memprof_sources(thread_tests ../libprofiler/src/recording)
target_link_libraries(thread_tests PRIVATE test_support memprof.capture)
target_compile_options(thread_tests PRIVATE -fsanitize=thread -fno-sanitize-recover=all)
target_link_options(thread_tests PRIVATE -fsanitize=thread)
add_test(NAME thread_tests COMMAND setarch -R $<TARGET_FILE:thread_tests>)

target_sources(torch_tests PRIVATE kernels/dispatch_test.cpp)
memprof_sources(torch_tests engine)
target_link_libraries(torch_tests PRIVATE memprof.engine)
add_test(NAME kernels_on_real_gpu COMMAND torch_tests --gtest_filter=*RealGpu.*)
set_tests_properties(kernels_on_real_gpu PROPERTIES SKIP_REGULAR_EXPRESSION "SKIPPED")

# What the tests in e2e/ run.
add_executable(dump_logits support/dump_logits.cpp)
target_link_libraries(dump_logits PRIVATE memprof.decoder)
add_executable(memprof_with_toy $<TARGET_OBJECTS:memprof.commands>)
target_link_libraries(memprof_with_toy PRIVATE memprof.others)
memprof_runtime(support/toy memprof_with_toy)
add_executable(random_commands support/random_commands.cpp)
target_link_libraries(random_commands PRIVATE memprof.questions test_headers)
add_executable(schedule_requests support/schedule_requests.cpp)
target_link_libraries(schedule_requests PRIVATE memprof.traffic)
add_executable(job_from_core support/job_from_core.cpp)
target_link_libraries(job_from_core PRIVATE memprof::core)
add_executable(toy_server support/toy_server.cpp)
target_link_libraries(toy_server PRIVATE memprof::profiler)
add_executable(leaky_server support/leaky_server.cpp)
target_link_libraries(leaky_server PRIVATE memprof::profiler)
# As a user builds one: its lines must be found inside inlined calls.
target_compile_options(leaky_server PRIVATE -O2 -g1)
memprof_compile_cuda(own_kernel tests/support/own_kernel.cu)
add_library(own_kernel STATIC "${own_kernel}")
set_target_properties(own_kernel PROPERTIES LINKER_LANGUAGE CXX)
add_executable(plain_libtorch support/plain_libtorch.cpp)
target_link_libraries(plain_libtorch PRIVATE own_kernel LibTorch::LibTorch CudaParts::cudart)
add_executable(plain_cuda support/plain_cuda.cpp)
target_link_libraries(plain_cuda PRIVATE own_kernel CudaParts::cudart)
add_executable(static_writer support/static_writer.cpp)
target_link_options(static_writer PRIVATE -static)
cmake_path(REPLACE_FILENAME CudaParts_CUDART libcudart_static.a OUTPUT_VARIABLE CUDA_RUNTIME)
set(CUDA_HEADERS "${CudaParts_INCLUDE_DIR}")
add_subdirectory(../docs/examples/cuda cuda_example)
add_executable(stripped_cuda support/plain_cuda.cpp)
target_link_libraries(stripped_cuda PRIVATE own_kernel "${CUDA_RUNTIME}" Threads::Threads ${CMAKE_DL_LIBS} -s)
add_executable(cuda_calls support/cuda_calls.cpp)
target_link_libraries(cuda_calls PRIVATE own_kernel CudaParts::tools "${CUDA_RUNTIME}" Threads::Threads ${CMAKE_DL_LIBS})
target_compile_options(cuda_calls PRIVATE -g1)
add_executable(shared_cuda_calls support/cuda_calls.cpp)
target_link_libraries(shared_cuda_calls PRIVATE own_kernel CudaParts::cudart)
add_executable(cuda_tests capture/cuda_profiler_test.cpp)
target_link_libraries(cuda_tests PRIVATE test_support memprof::cuda CudaParts::cudart)
set(virtual_t4 "LD_LIBRARY_PATH=${MEMPROF_VIRTUAL_GPU_DIR};MEMPROF_VIRTUAL_GPU=7.5,40,15637086208,139460608,Tesla T4;MEMPROF_VIRTUAL_GPU_COUNT=2")
add_test(NAME cuda_on_virtual_gpu COMMAND cuda_tests)
set_tests_properties(cuda_on_virtual_gpu PROPERTIES ENVIRONMENT "${virtual_t4};LD_PRELOAD=libmemprof_virtual_gpu.so")
add_test(NAME cuda_through_cupti COMMAND cuda_tests)
set_tests_properties(cuda_through_cupti PROPERTIES ENVIRONMENT
  "${virtual_t4};LD_PRELOAD=$<TARGET_FILE:callbacks_double>:libmemprof_virtual_gpu.so")
foreach(double callbacks cupti nvml nvtx)
  add_library(${double}_double SHARED doubles/${double}.cpp)
  target_link_libraries(${double}_double PRIVATE memprof_options memprof.capture test_headers CudaParts::runtime_headers)
  set_target_properties(${double}_double PROPERTIES CXX_VISIBILITY_PRESET default)
endforeach()
# The virtual GPU's own stand-in supplies the calls that LibTorch makes.
target_sources(nvml_double PRIVATE ../libprofiler/src/virtual_gpu/nvml/nvml.cpp)
memprof_missing_calls(nvml_double "${CudaParts_NVML_INCLUDE_DIR}/nvml.h" "nvml[A-Z]" "return 3")
set_target_properties(nvml_double PROPERTIES OUTPUT_NAME nvidia-ml SUFFIX .so.1
  LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/nvml")

add_custom_target(gpu_check DEPENDS torch_tests kernel_bench cuda_calls)
add_dependencies(tests gpu_check thread_tests dump_logits job_from_core memprof_with_toy random_commands schedule_requests latency_bench toy_server leaky_server plain_cuda plain_libtorch
  stripped_cuda shared_cuda_calls cuda_tests cuda_engine static_writer callbacks_double cupti_double nvml_double nvtx_double nvml_fleet)

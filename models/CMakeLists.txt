# None of these needs LibTorch.
memprof_folder(architecture USES profile EMBEDS families.json presets.json)
memprof_folder(formats USES architecture PARTS gguf layers quantization)
memprof_folder(footprint USES architecture analysis kernel_format)
memprof_folder(workers USES hardware)
memprof_folder(traffic USES base LEVEL -O2)
memprof_folder(runtimes USES footprint formats workers traffic PARTS timing)
target_include_directories(memprof.runtimes PUBLIC include)
memprof_folder(questions USES runtimes PARTS rent EMBEDS rent/prices.csv)
memprof_folder(runtimes/pooled USES runtimes)
memprof_runtime(runtimes/vllm memprof.questions pooled)
memprof_runtime(runtimes/sglang memprof.questions pooled vllm)
memprof_runtime(runtimes/llama_cpp memprof.questions)
memprof_runtime(runtimes/transformers memprof.questions vllm)

# The public API that needs no LibTorch: profiles, and profile_model. Our own programs link the
# archives, which have the rest too.
add_library(memprof_core SHARED $<TARGET_OBJECTS:memprof.profile> $<TARGET_OBJECTS:memprof.questions>)
memprof_public_library(core)
target_link_libraries(memprof_core PRIVATE "$<BUILD_INTERFACE:memprof.questions>")
target_include_directories(memprof_core INTERFACE
  "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/libprofiler/include;${CMAKE_CURRENT_SOURCE_DIR}/include>")
target_compile_features(memprof_core PUBLIC cxx_std_20)

add_subdirectory(engine/installed)

add_executable(memprof-llama runtimes/llama_cpp/worker/llama_main.cpp)
memprof_sources(memprof-llama runtimes/llama_cpp/worker)
memprof_headers(memprof-llama runtimes/llama_cpp/worker)
target_link_libraries(memprof-llama PRIVATE memprof.base llama_cpp)
memprof_optimise(memprof-llama)
set_target_properties(memprof-llama PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${MEMPROF_PRIVATE_DIR}"
  EXCLUDE_FROM_ALL ${MEMPROF_LLAMA_CPP_ON_DEMAND})

add_executable(memprof-worker engine/worker_main.cpp)
target_link_libraries(memprof-worker PRIVATE memprof.workers memprof.exec)
memprof_optimise(memprof-worker)
if(NOT MEMPROF_ENGINE)
  return()
endif()
# It checks the LibTorch that the engine would load, so it must look in the same place.
cmake_path(GET LibTorch_c10 PARENT_PATH libtorch_lib)
set_target_properties(memprof-worker PROPERTIES BUILD_RPATH "${libtorch_lib}")

memprof_folder(decoder USES transformers kernels LINKS memprof_profiler PARTS replay TORCH LEVEL -O1)
memprof_folder(engine USES decoder TORCH)
# LibTorch ships the headers of another fmt, without its library, and they hide the system's.
target_compile_definitions(memprof.engine PUBLIC FMT_HEADER_ONLY)

add_executable(memprof-engine engine/engine_main.cpp)
target_link_libraries(memprof-engine PRIVATE memprof.engine)
memprof_optimise(memprof-engine)
set_target_properties(memprof-engine PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${MEMPROF_PRIVATE_DIR}")

find_package(benchmark REQUIRED)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")

add_executable(kernel_bench kernel_bench.cpp)
target_link_libraries(kernel_bench PRIVATE memprof.engine benchmark::benchmark)
add_executable(overhead_bench overhead_bench.cpp)
target_link_libraries(overhead_bench PRIVATE memprof.engine memprof.capture)
add_executable(latency_bench latency_bench.cpp)
target_link_libraries(latency_bench PRIVATE memprof.questions)

add_custom_target(benchmarks DEPENDS kernel_bench overhead_bench latency_bench)
add_dependencies(benchmarks nvml_fleet)

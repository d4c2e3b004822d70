if(NOT TARGET sealift::torch)
  return()
endif()
find_package(benchmark REQUIRED)
find_package(cereal REQUIRED)

add_executable(sealift_one_struct one_struct.cpp)
target_link_libraries(sealift_one_struct PRIVATE sealift::sealift sealift_warnings)

add_executable(sealift_bench compile.cpp main.cpp records.cpp tensors.cpp)
sealift_use_torch(sealift_bench)
target_link_libraries(sealift_bench PRIVATE benchmark::benchmark cereal::cereal)
set_source_files_properties(compile.cpp main.cpp records.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON)

# The compiler itself, with no cache in front of it.
set(includes "$<TARGET_PROPERTY:sealift_one_struct,INCLUDE_DIRECTORIES>")
file(GENERATE OUTPUT one_struct.flags CONTENT
  "-std=c++20 -I\"$<JOIN:${includes},\" -I\">\" -c \"${CMAKE_CURRENT_SOURCE_DIR}/one_struct.cpp\" -o /dev/null\n")
set_source_files_properties(compile.cpp PROPERTIES COMPILE_DEFINITIONS
  "SEALIFT_COMPILE_COMMAND=\"'${CMAKE_CXX_COMPILER}' '@${CMAKE_CURRENT_BINARY_DIR}/one_struct.flags'\"")

# Keeps the benchmarks working; their times are not judged.
add_test(NAME bench.runs COMMAND sealift_bench "--benchmark_filter=^(4 small|1k|2,000)"
  --benchmark_repetitions=1 --benchmark_min_time=1x)

set(sources codecs.cpp graph.cpp main.cpp manifest.cpp safetensors.cpp)

if(SEALIFT_FUZZ)
  # One program holds all the targets, so that the engine is compiled once.
  add_executable(sealift_fuzzer ${sources})
  target_compile_options(sealift_fuzzer PRIVATE -fsanitize=fuzzer)
  target_link_options(sealift_fuzzer PRIVATE -fsanitize=fuzzer)
  set_source_files_properties(graph.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
else()
  # Only so that the linter has their compile commands.
  add_library(sealift_fuzzer OBJECT EXCLUDE_FROM_ALL ${sources})
endif()
set_target_properties(sealift_fuzzer PROPERTIES UNITY_BUILD ON)
target_include_directories(sealift_fuzzer PRIVATE ..)
target_link_libraries(sealift_fuzzer PRIVATE sealift::sealift sealift_warnings)
# Clang warns of what libstdc++ 12's own stable_sort uses.
target_compile_options(sealift_fuzzer PRIVATE -Wno-deprecated-declarations)

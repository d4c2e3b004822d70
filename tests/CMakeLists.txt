find_package(GTest REQUIRED)
find_program(FLATC flatc REQUIRED)
include(GoogleTest)

set(schema ${PROJECT_SOURCE_DIR}/include/sealift/format/manifest.fbs)
add_custom_command(
  OUTPUT manifest_generated.h
  COMMAND ${FLATC} --cpp -o ${CMAKE_CURRENT_BINARY_DIR} ${schema}
  DEPENDS ${schema})
add_custom_target(sealift_schema DEPENDS manifest_generated.h)

function(sealift_add_tests target)
  add_executable(${target} ${ARGN})
  target_include_directories(${target} PRIVATE .)
  target_link_libraries(${target} PRIVATE sealift::sealift sealift_warnings GTest::gmock_main)
  sealift_compile_quickly(${target})
  gtest_discover_tests(${target} DISCOVERY_TIMEOUT 60 PROPERTIES TIMEOUT 300 LABELS ${target})
endfunction()

sealift_add_tests(
  sealift_core_tests
  checkpoint/checkpointer_test.cpp
  codecs/float_test.cpp
  format/claims_test.cpp
  format/format_test.cpp
  graph/tensor_set_test.cpp
  io/crash_test.cpp
  io/file_test.cpp
  pipeline/damage_test.cpp
  pipeline/pipeline_test.cpp
  registry/evolution_test.cpp
  registry/restore_test.cpp
  registry/values_test.cpp)
add_dependencies(sealift_core_tests sealift_schema)
target_compile_definitions(sealift_core_tests PRIVATE STORED="${CMAKE_CURRENT_SOURCE_DIR}/stored")
target_include_directories(sealift_core_tests SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

# Its names clash with those of support.hpp.
set_source_files_properties(codecs/float_test.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

add_subdirectory(device)
add_subdirectory(fuzz)

# What the sanitizers' presets build.
add_custom_target(sealift_sanitized)
add_dependencies(sealift_sanitized sealift_core_tests sealift_late_cuda_tests)

if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  add_subdirectory(io)
  add_dependencies(sealift_sanitized sealift_fault_tests)
endif()

if(TARGET sealift::torch)
  sealift_add_tests(sealift_torch_tests registry/torch/device_test.cpp registry/torch/module_test.cpp
                    registry/torch/resume_test.cpp registry/torch/tensor_test.cpp)
  sealift_use_torch(sealift_torch_tests)
endif()

foreach(folder consumer compile_fail)
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${folder}/CMakeLists.txt)
    add_subdirectory(${folder})
  endif()
endforeach()

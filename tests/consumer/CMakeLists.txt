# Builds project/ as a user would, each time in a CMake run or a compiler call of its own.

set(SEALIFT_OTHER_INCLUDE_DIR /usr/include CACHE PATH
  "Holds versions of FlatBuffers and xxHash other than the build's, for the consumer tests")

set(here ${CMAKE_CURRENT_BINARY_DIR})
set(prefix ${here}/prefix)

# Never built: it gives the linter the consumer's compile commands.
add_library(sealift_consumer_sources OBJECT EXCLUDE_FROM_ALL project/main.cpp project/store.cpp)
target_link_libraries(sealift_consumer_sources PRIVATE sealift::sealift)
if(TARGET sealift::torch)
  target_sources(sealift_consumer_sources PRIVATE project/torch_consumer.cpp)
  target_link_libraries(sealift_consumer_sources PRIVATE sealift::torch)
endif()
if(TARGET sealift::cuda)
  target_sources(sealift_consumer_sources PRIVATE project/cuda_consumer.cpp)
  target_link_libraries(sealift_consumer_sources PRIVATE sealift::cuda)
endif()

if(NOT SEALIFT_INSTALL)
  return()
endif()

add_test(NAME Consumer.InstallsRealFilesUnderOneFolder
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/install.sh ${CMAKE_COMMAND} ${PROJECT_BINARY_DIR} ${prefix})
set_tests_properties(Consumer.InstallsRealFilesUnderOneFolder PROPERTIES FIXTURES_SETUP installed)

# Builds `target` in the folder `name` and runs it. The remaining arguments go to CMake.
function(sealift_consumer_test name target)
  add_test(NAME Consumer.${name} COMMAND ${CMAKE_CTEST_COMMAND}
    --build-and-test ${CMAKE_CURRENT_SOURCE_DIR}/project ${here}/${name}
    --build-generator ${CMAKE_GENERATOR} --build-makeprogram ${CMAKE_MAKE_PROGRAM}
    --build-target ${target}
    --build-options --fresh -DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER}
      "-DCMAKE_PREFIX_PATH=${prefix};${CMAKE_PREFIX_PATH}" ${ARGN}
    --test-command ${here}/${name}/${target} run.slift)
  set_tests_properties(Consumer.${name} PROPERTIES FIXTURES_REQUIRED installed)
endfunction()

set(no_torch -DCMAKE_DISABLE_FIND_PACKAGE_Torch=ON)
sealift_consumer_test(FindsThePackageWithoutLibTorch consumer ${no_torch})
set_tests_properties(Consumer.FindsThePackageWithoutLibTorch PROPERTIES FIXTURES_SETUP consumer)
if(TARGET sealift::torch)
  sealift_consumer_test(FindsTheTorchComponent torch_consumer
    -DWITH_TORCH=ON -DTorch_DIR=${Torch_DIR})
endif()
if(TARGET sealift::cuda)
  sealift_consumer_test(FindsTheCudaComponent cuda_consumer ${no_torch}
    -DWITH_CUDA=ON -DCUDAToolkit_ROOT=${CUDAToolkit_BIN_DIR}/..)
endif()

foreach(name flatbuffers xxhash json boost_pfr boost_preprocessor)
  get_target_property(${name}_dir sealift_dependency::${name} INTERFACE_INCLUDE_DIRECTORIES)
  list(APPEND same_headers -DSEALIFT_${name}_INCLUDE_DIR=${${name}_dir})
endforeach()
sealift_consumer_test(AddsTheSubdirectoryWithoutZstd consumer ${no_torch} ${same_headers}
  -DSEALIFT_SOURCE_DIR=${PROJECT_SOURCE_DIR} -DSEALIFT_WITH_ZSTD=OFF)

add_test(NAME Consumer.NeedsOnlyIncludePathsWithAnotherFlatBuffers
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/include_only.sh ${CMAKE_CXX_COMPILER} ${prefix}
    ${boost_pfr_dir} ${flatbuffers_dir} ${SEALIFT_OTHER_INCLUDE_DIR}
    ${here}/FindsThePackageWithoutLibTorch/consumer)
set_tests_properties(Consumer.NeedsOnlyIncludePathsWithAnotherFlatBuffers PROPERTIES
  FIXTURES_REQUIRED "installed;consumer" SKIP_RETURN_CODE 77)

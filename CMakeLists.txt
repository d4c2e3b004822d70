cmake_minimum_required(VERSION 3.24)
file(STRINGS include/sealift/version.hpp version REGEX "define SEALIFT_VERSION")
string(REGEX MATCH "[0-9.]+" version "${version}")
project(sealift VERSION ${version} LANGUAGES CXX)

option(SEALIFT_WITH_ZSTD "Include the zstd and float codecs, which need the only library to link" ON)
option(SEALIFT_INSTALL "Install the headers and the CMake package" ${PROJECT_IS_TOP_LEVEL})
option(SEALIFT_BUILD_PROGRAMS "Build the programs in src/" ${PROJECT_IS_TOP_LEVEL})
option(SEALIFT_BUILD_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})
option(SEALIFT_BUILD_TESTS "Build the tests (GoogleTest, flatc)" ${PROJECT_IS_TOP_LEVEL})
option(SEALIFT_BUILD_BENCH "Build the benchmarks (Google Benchmark, cereal)"
  ${PROJECT_IS_TOP_LEVEL})
option(SEALIFT_BUILD_PYTHON "Build the Python extension (nanobind)" OFF)
option(SEALIFT_WHEEL "Build and install the Python extension alone, as pip does" OFF)

include(cmake/Dependencies.cmake)

if(SEALIFT_WHEEL)
  add_subdirectory(bindings/python)
  install(TARGETS sealift_python LIBRARY DESTINATION sealift)
  return()
endif()

add_library(sealift INTERFACE)
add_library(sealift::sealift ALIAS sealift)
target_compile_features(sealift INTERFACE cxx_std_20)
target_include_directories(sealift INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(sealift INTERFACE
  sealift_dependency::flatbuffers sealift_dependency::xxhash sealift_dependency::boost_pfr
  sealift_dependency::json Threads::Threads)
if(SEALIFT_WITH_ZSTD)
  target_link_libraries(sealift INTERFACE sealift_dependency::zstd)
else()
  target_compile_definitions(sealift INTERFACE SEALIFT_NO_ZSTD)
endif()

# Installed even by a build without LibTorch, since a consumer brings its own.
add_library(sealift_torch INTERFACE)
target_link_libraries(sealift_torch INTERFACE torch sealift sealift_dependency::boost_preprocessor
  ${CMAKE_DL_LIBS})
# conda's LibTorch needs the libstdc++ beside it, which may be newer than the compiler's.
target_link_directories(sealift_torch INTERFACE $<TARGET_FILE_DIR:torch>)
if(TARGET torch)
  add_library(sealift::torch ALIAS sealift_torch)
endif()

add_library(sealift_cuda INTERFACE)
target_link_libraries(sealift_cuda INTERFACE sealift CUDA::cudart)
if(TARGET CUDA::cudart)
  add_library(sealift::cuda ALIAS sealift_cuda)
endif()

if(SEALIFT_INSTALL)
  include(cmake/Install.cmake)
endif()

if(SEALIFT_BUILD_PROGRAMS OR SEALIFT_BUILD_EXAMPLES OR SEALIFT_BUILD_TESTS OR SEALIFT_BUILD_BENCH
   OR SEALIFT_BUILD_PYTHON)
  include(cmake/Programs.cmake)
endif()
if(SEALIFT_BUILD_TESTS)
  enable_testing()
endif()
if(SEALIFT_BUILD_PROGRAMS)
  add_subdirectory(src)
endif()
if(SEALIFT_BUILD_PYTHON)
  add_subdirectory(bindings/python)
  target_link_libraries(sealift_python PRIVATE sealift_warnings)
  # Beside the Python files, so that bindings/python can go on PYTHONPATH.
  set_target_properties(sealift_python PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_SOURCE_DIR}/bindings/python/sealift)
endif()
if(SEALIFT_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
if(SEALIFT_BUILD_TESTS)
  add_subdirectory(tests)
  if(SEALIFT_BUILD_PYTHON AND TARGET sealift::torch)
    add_subdirectory(tests/python)
  endif()
endif()
if(SEALIFT_BUILD_BENCH)
  add_subdirectory(bench)
endif()

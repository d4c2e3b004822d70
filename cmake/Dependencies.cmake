# Finds the library's dependencies, and downloads a pinned release of any that is missing.
# LibTorch is optional and never downloaded: put it on CMAKE_PREFIX_PATH.

include(FetchContent)
list(APPEND CMAKE_MODULE_PATH ${CMAKE_CURRENT_LIST_DIR})

set(sealift_dependencies flatbuffers xxhash json)
if(SEALIFT_WITH_ZSTD)
  list(APPEND sealift_dependencies zstd)
endif()
if(SEALIFT_WHEEL)
  # A wheel carries its own zstd, and leaves out the registry, which alone uses Boost and LibTorch.
  set(CMAKE_FIND_LIBRARY_SUFFIXES .a)
else()
  list(APPEND sealift_dependencies boost_pfr)
  set(sealift_torch_dependencies boost_preprocessor)
  find_package(CUDAToolkit QUIET)
  if(NOT TARGET torch)
    find_package(Torch QUIET)
  endif()
  if(NOT TARGET torch)
    message(STATUS "sealift: LibTorch was not found, so sealift::torch is left out of this build")
  endif()
endif()
if(SEALIFT_BUILD_CLI)
  set(sealift_cli_dependencies cli11)
endif()
find_package(SealiftDependencies OPTIONAL_COMPONENTS
  ${sealift_dependencies} ${sealift_torch_dependencies} ${sealift_cli_dependencies})
find_package(Threads REQUIRED)

# Unpacks the sources without running their CMake files. `headers` is their include folder.
function(sealift_fetch_if_missing name headers url sha256)
  if(SealiftDependencies_${name}_FOUND)
    return()
  endif()
  message(STATUS "sealift: fetching ${name}")
  FetchContent_Declare(${name} URL ${url} URL_HASH SHA256=${sha256} SOURCE_SUBDIR none)
  FetchContent_MakeAvailable(${name})
  add_library(sealift_dependency::${name} INTERFACE IMPORTED)
  target_include_directories(sealift_dependency::${name} INTERFACE ${${name}_SOURCE_DIR}/${headers})
  set(sealift_fetched_headers ${sealift_fetched_headers} ${${name}_SOURCE_DIR}/${headers}/
    PARENT_SCOPE)
endfunction()

sealift_fetch_if_missing(flatbuffers include
  https://github.com/google/flatbuffers/archive/v25.12.19.tar.gz
  f81c3162b1046fe8b84b9a0dbdd383e24fdbcf88583b9cb6028f90d04d90696a)
sealift_fetch_if_missing(xxhash .
  https://github.com/Cyan4973/xxHash/archive/v0.8.3.tar.gz
  aae608dfe8213dfd05d909a57718ef82f30722c392344583d3f39050c7f29a80)
sealift_fetch_if_missing(json single_include
  https://github.com/nlohmann/json/archive/v3.12.0.tar.gz
  4b92eb0c06d10683f7447ce9406cb97cd4b453be18d7279320f7b2f025c10187)
if(NOT SEALIFT_WHEEL)
  sealift_fetch_if_missing(boost_pfr include
    https://github.com/boostorg/pfr/archive/refs/tags/2.2.0.tar.gz
    6f490ec1383de5855dcf801c23f0a967f888eb6e1440b6ca0bf36c12d4ae7ac7)
  sealift_fetch_if_missing(boost_preprocessor include
    https://github.com/boostorg/preprocessor/archive/refs/tags/boost-1.90.0.tar.gz
    4a951411d94423e74a4f1df5b1aa5d51996dbfbf01bec35bc51c53af4707bda3)
endif()

if(SEALIFT_BUILD_CLI)
  # The library doesn't use it, so it stays out of the headers that get installed.
  set(library_headers ${sealift_fetched_headers})
  sealift_fetch_if_missing(cli11 include
    https://github.com/CLIUtils/CLI11/archive/v2.7.2.tar.gz
    46eef3101da70852ec7af026e09d485ccee81813331c8c6052d39344443b83da)
  set(sealift_fetched_headers ${library_headers})
endif()

if(SEALIFT_WITH_ZSTD AND NOT SealiftDependencies_zstd_FOUND)
  sealift_fetch_if_missing(zstd lib
    https://github.com/facebook/zstd/archive/v1.5.7.tar.gz
    37d7284556b20954e56e1ca85b80226768902e2edabd3b649e9e72c0c9012ee3)
  # Built here, because zstd's own project would add its options and install rules to the user's.
  enable_language(C ASM)
  FetchContent_GetProperties(zstd)
  set(lib ${zstd_SOURCE_DIR}/lib)
  file(GLOB sources ${lib}/common/*.c ${lib}/compress/*.c ${lib}/decompress/*.[cS])
  add_library(sealift_zstd STATIC ${sources})
  target_compile_options(sealift_zstd PRIVATE -O3)
  set_target_properties(sealift_zstd PROPERTIES OUTPUT_NAME zstd POSITION_INDEPENDENT_CODE ON)
  target_link_libraries(sealift_dependency::zstd INTERFACE sealift_zstd)
endif()

# A user's project. It takes sealift from an installed package, or from SEALIFT_SOURCE_DIR.
cmake_minimum_required(VERSION 3.24)
project(consumer LANGUAGES CXX)

if(SEALIFT_SOURCE_DIR)
  add_subdirectory(${SEALIFT_SOURCE_DIR} sealift)
  get_directory_property(folders DIRECTORY ${SEALIFT_SOURCE_DIR} SUBDIRECTORIES)
  if(folders)
    message(FATAL_ERROR "sealift added more than its library: ${folders}")
  endif()
elseif(WITH_TORCH)
  find_package(sealift 0.1 REQUIRED COMPONENTS torch)
else()
  find_package(sealift 0.1 REQUIRED)
endif()

add_executable(consumer main.cpp store.cpp)
target_link_libraries(consumer PRIVATE sealift::sealift)

if(WITH_TORCH)
  add_executable(torch_consumer torch_consumer.cpp)
  target_link_libraries(torch_consumer PRIVATE sealift::torch)
endif()

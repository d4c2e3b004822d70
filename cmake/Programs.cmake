# How the project builds its own programs and tests.

add_library(sealift_warnings INTERFACE)
target_compile_options(sealift_warnings INTERFACE -Wall -Wextra -Wconversion -Wshadow)

# For what is compiled far more often than it is slow. Its files, which mostly include the same
# headers, become one.
function(sealift_compile_quickly target)
  # At this level GCC takes every empty std::optional for uninitialized.
  target_compile_options(${target} PRIVATE -Og $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endfunction()

# Makes `target` a LibTorch program. All of them share one precompiled <torch/torch.h> and one copy
# of the built-in layers, which halves the time that each source file takes.
function(sealift_use_torch target)
  target_link_libraries(${target} PRIVATE sealift_layers sealift_warnings)
  target_precompile_headers(${target} REUSE_FROM sealift_layers)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_SYSTEM_NAME STREQUAL "Linux")
    # pip's libtorch.so 2.11 exports a std::filesystem::remove_all that crashes, so the real one
    # must be found first.
    target_link_options(${target} PRIVATE LINKER:--push-state,--no-as-needed,-lstdc++,--pop-state)
  endif()
endfunction()

if(TARGET sealift::torch)
  file(CONFIGURE OUTPUT layers.cpp CONTENT "#include <sealift/registry/torch/layers.hpp>\n")
  add_library(sealift_layers STATIC EXCLUDE_FROM_ALL ${CMAKE_CURRENT_BINARY_DIR}/layers.cpp)
  target_link_libraries(sealift_layers PUBLIC sealift::torch PRIVATE sealift_warnings)
  target_compile_definitions(sealift_layers PUBLIC SEALIFT_EXTERN_LAYERS)
  target_precompile_headers(sealift_layers PRIVATE <torch/torch.h>)
endif()

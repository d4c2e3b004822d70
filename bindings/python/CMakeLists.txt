find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED HINTS ${Python_SITELIB}/nanobind/cmake)

nanobind_add_module(sealift_python NOMINSIZE PROTECT_STACK NB_SUPPRESS_WARNINGS ext/module.cpp)
set_target_properties(sealift_python PROPERTIES OUTPUT_NAME _core)
target_compile_features(sealift_python PRIVATE cxx_std_20)
target_include_directories(sealift_python PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(sealift_python PRIVATE
  sealift_dependency::flatbuffers sealift_dependency::xxhash sealift_dependency::json
  Threads::Threads ${CMAKE_DL_LIBS})
if(SEALIFT_WITH_ZSTD)
  target_link_libraries(sealift_python PRIVATE sealift_dependency::zstd)
else()
  target_compile_definitions(sealift_python PRIVATE SEALIFT_NO_ZSTD)
endif()

# Only the entry point is exported, so that our zstd never meets another in the same process.
# Debian's libzstd.a, which is built for executables, cannot be linked otherwise.
if(APPLE)
  target_link_options(sealift_python PRIVATE LINKER:-exported_symbol,_PyInit__core)
else()
  file(CONFIGURE OUTPUT exports.map CONTENT "{ global: PyInit__core; local: *; };\n")
  target_link_options(sealift_python PRIVATE
    LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/exports.map)
endif()

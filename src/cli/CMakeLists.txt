add_executable(sealift_cli main.cpp options.cpp)
set_target_properties(sealift_cli PROPERTIES OUTPUT_NAME sealift)
target_compile_features(sealift_cli PRIVATE cxx_std_20)
# Not sealift::sealift, which a wheel's build lacks: the command needs the core alone.
target_include_directories(sealift_cli PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(sealift_cli PRIVATE sealift_dependency::cli11
  sealift_dependency::flatbuffers sealift_dependency::xxhash sealift_dependency::json
  Threads::Threads)
if(SEALIFT_WITH_ZSTD)
  target_link_libraries(sealift_cli PRIVATE sealift_dependency::zstd)
else()
  target_compile_definitions(sealift_cli PRIVATE SEALIFT_NO_ZSTD)
endif()
# Below -O3, GCC would not vectorize the loops over tensors' values.
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -ftree-vectorize)
# Parsing arguments needs no speed, and optimizing CLI11 would take most of that file's build.
set_source_files_properties(options.cpp PROPERTIES COMPILE_OPTIONS -O0)

if(SEALIFT_WHEEL)
  install(TARGETS sealift_cli RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR})
  return()
endif()

target_link_libraries(sealift_cli PRIVATE sealift_warnings)
if(SEALIFT_INSTALL)
  # It must still find a zstd that is outside the system's folders.
  set_target_properties(sealift_cli PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS sealift_cli)
endif()

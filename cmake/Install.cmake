include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(header_dir ${CMAKE_INSTALL_INCLUDEDIR}/sealift)
set(package_dir ${CMAKE_INSTALL_DATADIR}/cmake/sealift)
set(bundled_header_dir ${header_dir}/third_party)
set(bundled_library_dir ${CMAKE_INSTALL_LIBDIR}/sealift)

# In the source tree two of the folders are links, which install() would copy as links.
install(DIRECTORY include/sealift/ DESTINATION ${header_dir}
  REGEX "/sealift/(codecs|registry)$" EXCLUDE)
install(DIRECTORY codecs registry DESTINATION ${header_dir})
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DATADIR}/licenses/sealift)

# What had to be downloaded comes along, out of the way of any copy that a consumer has.
install(DIRECTORY ${sealift_fetched_headers} DESTINATION ${bundled_header_dir}
  FILES_MATCHING PATTERN "*.h" PATTERN "*.hpp")
if(TARGET sealift_zstd)
  install(TARGETS sealift_zstd DESTINATION ${bundled_library_dir})
endif()

set_target_properties(sealift_torch PROPERTIES EXPORT_NAME torch)
set_target_properties(sealift_cuda PROPERTIES EXPORT_NAME cuda)
install(TARGETS sealift sealift_torch sealift_cuda EXPORT sealift
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT sealift NAMESPACE sealift:: FILE sealiftTargets.cmake DESTINATION ${package_dir})

configure_package_config_file(cmake/sealiftConfig.cmake.in sealiftConfig.cmake
  INSTALL_DESTINATION ${package_dir} PATH_VARS bundled_header_dir bundled_library_dir)
write_basic_package_version_file(sealiftConfigVersion.cmake
  COMPATIBILITY SameMinorVersion ARCH_INDEPENDENT)
install(FILES cmake/FindSealiftDependencies.cmake ${PROJECT_BINARY_DIR}/sealiftConfig.cmake
  ${PROJECT_BINARY_DIR}/sealiftConfigVersion.cmake DESTINATION ${package_dir})

# Defines sealift_dependency::<component> for each component that is found, in the build and in the
# installed package alike. Set SEALIFT_<component>_INCLUDE_DIR to choose a copy.
#
# It looks for files because the upstream packages won't do: xxHash and Boost's headers often have
# none, and FlatBuffers' changes its name between versions and links a library that we don't use.

set(_sealift_flatbuffers_header flatbuffers/flatbuffers.h)
set(_sealift_xxhash_header xxhash.h)
set(_sealift_json_header nlohmann/json.hpp)
set(_sealift_zstd_header zstd.h)
set(_sealift_cli11_header CLI/CLI.hpp)
set(_sealift_boost_pfr_header boost/pfr/core_name.hpp) # New in Boost 1.84.
set(_sealift_boost_preprocessor_header boost/preprocessor/seq/for_each.hpp)

foreach(_name IN LISTS SealiftDependencies_FIND_COMPONENTS)
  find_path(SEALIFT_${_name}_INCLUDE_DIR ${_sealift_${_name}_header}
    PATHS ${_sealift_bundled_headers})
  set(_library "")
  if(_name STREQUAL "zstd")
    find_library(SEALIFT_zstd_LIBRARY zstd PATHS ${_sealift_bundled_libraries})
    set(_library "${SEALIFT_zstd_LIBRARY}")
  endif()

  if(SEALIFT_${_name}_INCLUDE_DIR AND NOT _library MATCHES "-NOTFOUND$")
    set(SealiftDependencies_${_name}_FOUND TRUE)
    if(NOT TARGET sealift_dependency::${_name})
      add_library(sealift_dependency::${_name} INTERFACE IMPORTED)
      set_target_properties(sealift_dependency::${_name} PROPERTIES
        INTERFACE_INCLUDE_DIRECTORIES "${SEALIFT_${_name}_INCLUDE_DIR}"
        INTERFACE_LINK_LIBRARIES "${_library}")
    endif()
  endif()
endforeach()

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(SealiftDependencies HANDLE_COMPONENTS)

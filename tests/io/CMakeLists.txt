sealift_add_tests(sealift_fault_tests fault_test.cpp injector.cpp)
target_include_directories(sealift_fault_tests PRIVATE ..)
# Fortified calls have other names.
target_compile_options(sealift_fault_tests PRIVATE -U_FORTIFY_SOURCE)

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS injector.cpp)
file(READ injector.cpp source)
string(REGEX MATCHALL "\nWRAP(_PLAIN)?\\([a-z_]+" calls "${source}")
list(TRANSFORM calls REPLACE ".*\\(" "LINKER:--wrap=")
target_link_options(sealift_fault_tests PRIVATE ${calls})

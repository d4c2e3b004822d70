# The control: with a supported type the same file is part of the build.
add_library(sealift_compile_control OBJECT unsupported.cpp)
target_link_libraries(sealift_compile_control PRIVATE sealift::sealift sealift_warnings)

set(includes $<TARGET_PROPERTY:sealift_compile_control,INCLUDE_DIRECTORIES>)
set(advice "cannot serialize this type on its own.*void describe\\(sealift::Fields& fields, MyType&")

foreach(type RawPointerMember ClassWithoutDescribe AggregateWithBase AggregateWithCArray
    AggregateWithStringAndCArray DerivedWithOnlyItsBasesDescribe BitFields)
  add_test(NAME CompileError.SaysWhatToWriteFor${type}
    COMMAND ${CMAKE_CXX_COMPILER} -std=c++20 -fsyntax-only -Wfatal-errors -DSEALIFT_NO_ZSTD
      -DTYPE=${type} "-I$<JOIN:${includes},;-I>" ${CMAKE_CURRENT_SOURCE_DIR}/unsupported.cpp
    COMMAND_EXPAND_LISTS)
  # -Wfatal-errors stops at the first error, so the advice has to be that one.
  set_tests_properties(CompileError.SaysWhatToWriteFor${type} PROPERTIES
    PASS_REGULAR_EXPRESSION "${advice}")
endforeach()
set_tests_properties(CompileError.SaysWhatToWriteForBitFields PROPERTIES
  PASS_REGULAR_EXPRESSION "ForBitFieldsWriteADescribeThatCopiesThem")

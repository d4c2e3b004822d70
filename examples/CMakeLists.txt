function(sealift_add_example name)
  add_executable(example_${name} ${name}.cpp)
  target_link_libraries(example_${name} PRIVATE sealift::sealift sealift_warnings)
  add_test(NAME example.${name} COMMAND example_${name})
endfunction()

sealift_add_example(own_types)
if(TARGET sealift::torch)
  sealift_add_example(checkpoint)
  sealift_use_torch(example_checkpoint)
  # The Python tests run this one, since they can download its weights.
  add_executable(example_resnet resnet.cpp)
  sealift_use_torch(example_resnet)
endif()

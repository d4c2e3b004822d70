# Shared, because the Python tests load it too.
add_library(late_cuda SHARED late_cuda/late_cuda.cpp)
target_include_directories(late_cuda PUBLIC late_cuda)
target_compile_features(late_cuda PRIVATE cxx_std_20)
target_link_libraries(late_cuda PRIVATE sealift_warnings Threads::Threads)

sealift_add_tests(sealift_late_cuda_tests cuda_test.cpp staging_test.cpp)
target_include_directories(sealift_late_cuda_tests PRIVATE ..)
target_link_libraries(sealift_late_cuda_tests PRIVATE late_cuda)

if(TARGET sealift::cuda)
  sealift_add_tests(sealift_gpu_tests cuda_test.cpp)
  target_include_directories(sealift_gpu_tests PRIVATE ..)
  target_link_libraries(sealift_gpu_tests PRIVATE sealift::cuda)
endif()

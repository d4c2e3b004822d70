// Checks that sealift::torch brings LibTorch's headers and libraries. It includes no adapter,
// because those take a minute to compile and have tests of their own.
#include <c10/core/Device.h>
#include <torch/version.h>

#include <boost/preprocessor/stringize.hpp>
#include <sealift/version.hpp>

int main() {
  return c10::Device(BOOST_PP_STRINGIZE(cpu)).is_cpu() ? 0 : 1;
}

// Usage: cuda_consumer OUTPUT
// Takes a tensor through the GPU, or through the host where there is none, and compares its bytes.
#include <cstdio>
#include <cstring>
#include <sealift/cuda.hpp>

int main(int argc, char** argv) try {
  using sealift::cuda::Tensor;
  if (argc != 2) return 2;
  int gpus = 0;
  const char* device = cudaGetDeviceCount(&gpus) == cudaSuccess && gpus > 0 ? "cuda" : "cpu";
  float values[] = {1, 2, 3};
  const std::shared_ptr<std::byte> borrowed(reinterpret_cast<std::byte*>(values), [](void*) {});
  sealift::save(Tensor{"float32", sizeof(float), {3}, {1}, borrowed}, argv[1]);
  sealift::save(sealift::load<Tensor>(argv[1], {.device = device}), argv[1]);
  const auto back = sealift::load<Tensor>(argv[1], {.device = "cpu"});
  std::printf("went through %s\n", device);
  return std::memcmp(back.data(), borrowed.get(), sizeof values) == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

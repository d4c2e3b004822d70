// What only the stand-in for CUDA can show: the order and number of calls, and their failures.
#include "on_device.hpp"

namespace {

class Staging : public testing::Test {
 protected:
  void TearDown() override {
    EXPECT_EQ(cuda.unfinished, 0);
    EXPECT_EQ(cuda.device_bytes, 0);
    EXPECT_EQ(cudaGetLastError(), cudaSuccess);
    cuda = {.pinned_bytes = cuda.pinned_bytes};
    cudaSetDevice(0);
  }

  LateCuda& cuda = *late_cuda();
  TempFolder folder;
};

TEST_F(Staging, SmallTensorsShareTheirWaits) {
  Tensors many;
  for (unsigned i = 0; i < 2000; ++i) many.push_back(on_device(noise(500, i + 1)));
  cuda.waits = 0;
  const auto loaded = round_trip(many);
  EXPECT_LE(cuda.waits, 6);
  EXPECT_EQ(contents(loaded[1999]), contents(noise(500, 2000)));
}

TEST_F(Staging, OneThreadHasACopyInFlightWhileItWorks) {
  const Tensor tensor = on_device(noise(9 << 20));
  const std::string message = bytes_of(tensor, {.threads = 1});
  EXPECT_EQ(std::exchange(cuda.most_unfinished_streams, 0), 2);
  static_cast<void>(sealift::deserialize<Tensor>(message, {.threads = 1}));
  EXPECT_EQ(cuda.most_unfinished_streams, 2);
}

TEST_F(Staging, AColumnTakesFewCopies) {
  const Tensor matrix = on_device(noise(4 << 20));
  bytes_of(Tensor{"uint8", 1, {1 << 16}, {64}, matrix.storage, 0, 0});
  EXPECT_LE(cuda.copies, 3);
}

TEST_F(Staging, TheBytesDoNotDependOnTheThreads) {
  const Tensors tensors{on_device(noise(9 << 20)), on_device(noise(70), 1),
                        on_device(noise(5 << 20))};
  EXPECT_TRUE(bytes_of(tensors, {.threads = 1}) == bytes_of(tensors, {.threads = 7}));
}

TEST_F(Staging, HostMemoryIsBoundedForFilesAndStreams) {
  SKIP_UNLESS_MEMORY_IS_MEASURABLE();
  constexpr std::size_t size = 200 << 20;
  constexpr std::size_t bound = 32 << 20;
  const auto memory = sealift::core::allocate_on_cuda(0, size);
  const auto value = std::pair(std::vector<int>(99),
                               Tensor{"uint8", 1, {size}, {1}, {memory.owner, memory.data}, 0, 0});
  using Value = std::remove_const_t<decltype(value)>;
  const fs::path path = folder / "large.slift";
  EXPECT_LT(peak_growth([&] { sealift::save(value, path, {.threads = 2}); }), bound);
  // The stand-in's device memory is this process's too.
  EXPECT_LT(peak_growth([&] { static_cast<void>(sealift::load<Value>(path, {.threads = 2})); }),
            size + bound);
  std::ifstream stream(path, std::ios::binary);
  EXPECT_LT(
      peak_growth([&] { static_cast<void>(sealift::deserialize<Value>(stream, {.threads = 2})); }),
      size + bound);
  const long pinned = cuda.pinned_bytes;
  sealift::save(value, path, {.threads = 1});
  EXPECT_EQ(cuda.pinned_bytes, pinned);
}

TEST_F(Staging, EveryFailedCallIsReportedAndLeavesNothing) {
  const Tensors tensors{on_device(noise(5 << 20)), on_device(noise(70), 1)};
  const fs::path path = folder / "run.slift";
  sealift::save(tensors, path);
  const std::string before = read_file(path);
  const long allocated = cuda.device_bytes;
  Tensors loaded;  // Freeing has no way to report a failure, so it happens outside the action.
  const std::function<void()> actions[] = {[&] { sealift::save(tensors, path); },
                                           [&] { loaded = sealift::load<Tensors>(path); }};
  for (const auto& action : actions) {
    int reported = 0;
    for (long n = 0; cuda.calls_until_failure < 0; ++n) {
      cudaSetDevice(0);
      cuda.calls_until_failure = n;
      try {
        action();
        EXPECT_GE(cuda.calls_until_failure, 0) << "call " << n << " failed unnoticed";
      } catch (const sealift::Error& error) {
        EXPECT_EQ(error.kind(), ErrorKind::device);
        EXPECT_THAT(error.what(), HasSubstr("invalid argument (CUDA error 1)"));
        ++reported;
      }
      const long left = std::exchange(cuda.calls_until_failure, -1);
      loaded.clear();
      cuda.calls_until_failure = left;
      EXPECT_EQ(cuda.unfinished, 0);
      EXPECT_EQ(cuda.device_bytes, allocated);
      EXPECT_TRUE(read_file(path) == before);
    }
    cuda.calls_until_failure = -1;
    EXPECT_GT(reported, 10);
  }
}

TEST_F(Staging, OutOfMemoryLeavesNothing) {
  const std::string message = bytes_of(std::vector{noise(1000), noise(1001), noise(1002)});
  cuda.device_capacity = 2500;
  EXPECT_THAT(ERROR_OF(limit, sealift::deserialize<Tensors>(message, {.device = "cuda:1"})),
              HasSubstr("allocating memory on cuda:1 failed: out of memory"));
}

TEST_F(Staging, OnlyTheDevicesInUseAreInitialized) {
  const Tensor tensor = on_device(noise(9 << 20), 1);  // Device 0 stays the current one.
  cuda.contexts = 0;
  const std::string message = bytes_of(tensor);
  EXPECT_EQ(sealift::deserialize<Tensor>(message).device, 1);
  EXPECT_EQ(cuda.contexts, 0b10);
  cuda.calls = 0;
  EXPECT_EQ(sealift::deserialize<Tensor>(message, {.device = "cpu"}).device, Tensor::host);
  EXPECT_EQ(cuda.calls, 0);
}

TEST_F(Staging, TheDefaultStreamOfAnotherDeviceIsWaitedFor) {
  const Tensor tensor = on_device(noise(9), 1);
  cudaSetDevice(1);
  cudaMemsetAsync(tensor.data(), 7, 9, nullptr);
  cudaSetDevice(0);
  EXPECT_EQ(contents(convert<sealift::HostTensor>(tensor)), std::string(9, 7));
}

TEST_F(Staging, AnAbsentDeviceBecomesTheCurrentOneOrTheCpu) {
  cuda.device_count = 4;
  const std::string message = bytes_of(on_device(noise(9), 3));
  cuda.device_count = 2;
  cudaSetDevice(1);
  EXPECT_EQ(sealift::deserialize<Tensor>(message).device, 1);
  EXPECT_EQ(sealift::deserialize<Tensor>(message, {.device = {{"cuda:3", "cuda:0"}}}).device, 0);
  cuda.device_count = 0;
  const auto loaded = sealift::deserialize<Tensor>(message);
  EXPECT_EQ(loaded.device, Tensor::host);
  EXPECT_EQ(contents(loaded), contents(noise(9)));
}

}  // namespace

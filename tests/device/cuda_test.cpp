// Built twice: for the CUDA Toolkit's runtime, where it needs a GPU, and for the stand-in.
#include "on_device.hpp"

#ifdef LATE_CUDA
#define CUDA_TEST(name) TEST_F(LateCudaTensors, name)
#else
#define CUDA_TEST(name) TEST_F(GpuTensors, name)
#endif

namespace {

int gpu_count() {
  return sealift::core::cuda_machine().count("cuda");
}

class GpuTensors : public testing::Test {
 protected:
  void SetUp() override {
    if (gpu_count() == 0) GTEST_SKIP() << "needs a GPU";
  }
};
using LateCudaTensors = GpuTensors;

/// A stream that fills a tensor, but not yet.
class SlowFill {
 public:
  SlowFill(Tensor& tensor, int byte) {
    EXPECT_EQ(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), cudaSuccess);
    const auto nap = [](void* /*unused*/) {
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
    };
    EXPECT_EQ(cudaLaunchHostFunc(stream_, nap, nullptr), cudaSuccess);
    EXPECT_EQ(
        cudaMemsetAsync(tensor.data(), byte, static_cast<std::size_t>(tensor.shape[0]), stream_),
        cudaSuccess);
    tensor.stream = stream_;
  }
  ~SlowFill() {
    cudaStreamSynchronize(stream_);
    cudaStreamDestroy(stream_);
  }

 private:
  cudaStream_t stream_ = nullptr;
};

CUDA_TEST(ReturnToTheirDevicesByEveryRoute) {
  struct Run {
    std::vector<int> order;
    Tensors tensors;
  };
  std::vector<sealift::HostTensor> expected;
  Run run{{3, 1, 2}, {}};
  for (const std::int64_t size : {1, 63, 70'000, 524'289, 2 << 20, 9'000'001, 5, 6, 7}) {
    expected.push_back(noise(size, static_cast<unsigned>(size), 16));
    run.tensors.push_back(on_device(expected.back(), static_cast<int>(size) % gpu_count()));
  }
  expected.push_back(noise(100'000));
  run.tensors.push_back({"uint8", 1, {100'000}, {1}, expected.back().storage});
  by_every_route<Run>(run, [&](const Run& loaded) {
    EXPECT_EQ(loaded.order, run.order);
    for (std::size_t i = 0; i < expected.size(); ++i) {
      EXPECT_EQ(loaded.tensors.at(i).device, run.tensors[i].device);
      EXPECT_TRUE(contents(loaded.tensors[i]) == contents(expected[i])) << i;
    }
  });
}

CUDA_TEST(ViewsGiveWhatTheyGiveOnTheHost) {
  const sealift::HostTensor matrix = noise(6'000'000);
  const Tensor whole = on_device(matrix);
  struct View {
    std::size_t offset;
    std::vector<std::int64_t> shape;
    std::vector<std::int64_t> strides;
  };
  const std::vector<std::vector<View>> groups = {
      {{7, {2000}, {3000}}},                                   // A column.
      {{5, {2000, 1500}, {3000, 1}}},                          // Half of each row.
      {{0, {2000, 9}, {3000, 1}}, {4, {2000, 9}, {3000, 1}}},  // Slices that overlap.
      {{0, {6'000'000}, {1}}, {1, {3000, 1999}, {1, 3000}}},
  };
  for (const std::vector<View>& views : groups) {
    Tensors there;
    std::vector<sealift::HostTensor> here;
    for (const View& view : views) {
      there.push_back({"uint8", 1, view.shape, view.strides, whole.storage, view.offset, 0});
      here.push_back({"uint8", 1, view.shape, view.strides, matrix.storage, view.offset});
    }
    const auto loaded = round_trip(there);
    EXPECT_EQ(loaded.front().storage, loaded.back().storage);
    EXPECT_TRUE(bytes_of(convert<decltype(here)>(loaded)) == bytes_of(here));
  }
}

CUDA_TEST(QueuedWorkIsWhatIsSaved) {
  Tensor tensor = on_device(noise(3 << 20));
  const SlowFill fill(tensor, 7);
  EXPECT_TRUE(contents(convert<sealift::HostTensor>(tensor)) == std::string(3 << 20, 7));
}

CUDA_TEST(RestoreFillsTheTargetsOwnMemoryAfterItsQueuedWork) {
  const sealift::HostTensor saved = noise(5 << 20, 2);
  const std::string message = bytes_of(std::vector{saved});
  std::istringstream stream(message);
  for (const bool from_stream : {false, true}) {
    Tensors target{on_device(noise(5 << 20))};
    const std::byte* memory = target[0].data();
    {
      const SlowFill fill(target[0], 7);
      from_stream ? sealift::restore(target, stream) : sealift::restore(target, std::span(message));
    }
    EXPECT_EQ(target[0].data(), memory);
    EXPECT_TRUE(contents(target[0]) == contents(saved));
  }
}

CUDA_TEST(RestoreRefusesWhatDoesNotFitAndChangesNothing) {
  const sealift::HostTensor whole = noise(64);
  const sealift::HostTensor half{"uint8", 1, {32}, {1}, whole.storage, 32};
  Tensors target{on_device(noise(64, 2)), on_device(noise(32, 3)), on_device(noise(9))};
  const std::string message = bytes_of(std::vector{whole, half, noise(8)});
  EXPECT_THAT(ERROR_OF(mismatch, sealift::restore(target, std::span(message))),
              AllOf(HasSubstr("[1] shares a storage"), HasSubstr("[2] has another shape")));
  EXPECT_EQ(contents(target[0]), contents(noise(64, 2)));

  target[1] = {"uint8", 1, {32}, {1}, target[0].storage, 32, 0};
  target[2] = on_device(noise(8, 5));
  sealift::restore(target, std::span(message));
  EXPECT_EQ(contents(target[1]), contents(half));
}

CUDA_TEST(TheOptionMovesThem) {
  const Tensors both{on_device(noise(9)), {"uint8", 1, {9}, {1}, noise(9).storage}};
  const auto devices = [&](const sealift::DeviceMap& map) {
    const auto loaded = convert<Tensors>(both, {.device = map});
    for (const Tensor& tensor : loaded) EXPECT_EQ(contents(tensor), contents(noise(9)));
    return std::vector{loaded[0].device, loaded[1].device};
  };
  EXPECT_THAT(devices("cpu"), ElementsAre(-1, -1));
  EXPECT_THAT(devices("cuda"), ElementsAre(0, 0));
  EXPECT_THAT(devices({{"cuda", "cpu"}, {"cpu", "cuda:0"}}), ElementsAre(-1, 0));
  EXPECT_THAT(ERROR_OF(invalid, devices("cuda:99")), HasSubstr("'cuda:99' was asked for"));
  EXPECT_THAT(ERROR_OF(invalid, devices("gpu 1")), HasSubstr("'gpu 1' is not a device"));
}

CUDA_TEST(AnEmptyOneKeepsItsDevice) {
  EXPECT_EQ(round_trip(Tensor{"uint8", 1, {0}, {1}, nullptr, 0, 0}).device, 0);
}

CUDA_TEST(DamageIsRefused) {
  std::string message = bytes_of(Tensors{on_device(noise(5 << 20))});
  message[3 << 20] ^= 1;
  std::istringstream stream(message);
  EXPECT_THAT(ERROR_OF(damaged, sealift::deserialize<Tensors>(message)), HasSubstr("tensor '0'"));
  EXPECT_THAT(ERROR_OF(damaged, sealift::deserialize<Tensors>(stream)), HasSubstr("tensor '0'"));
}

#ifndef LATE_CUDA
TEST(CudaToolkit, AMachineWithoutAGpuGetsAnErrorForOne) {
  if (gpu_count() != 0) GTEST_SKIP() << "needs a machine without a GPU";
  const Tensor claimed{"uint8", 1, {9}, {1}, noise(9).storage, 0, 0};
  EXPECT_THAT(ERROR_OF(device, bytes_of(claimed)), HasSubstr("cuda:0 failed"));
  EXPECT_EQ(convert<Tensor>(noise(9)).device, Tensor::host);
}
#endif

}  // namespace

#include <support/torch.hpp>

namespace device_test {

namespace core = sealift::core;

struct Training {
  Net net;
  torch::optim::Adam optimizer;
  torch::Device home = torch::kCPU;
  std::vector<Tensor> others = {};
};

void train(Training& run) {
  run.optimizer.zero_grad();
  run.net(inputs(run.net->config.hidden).to(run.net->scale.device())).square().sum().backward();
  run.optimizer.step();
}

Training start(torch::Device device = torch::kCPU, std::int64_t hidden = 4) {
  Net net = make_net({.hidden = hidden});
  net->to(device);
  Training run{net, torch::optim::Adam(net->parameters()), device};
  train(run);
  return run;
}

const Tensor& moment(Training& run) {
  auto& state = *run.optimizer.state().at(run.net->scale.unsafeGetTensorImpl());
  return dynamic_cast<torch::optim::AdamParamState&>(state).exp_avg();
}

/// The message that `value` would give if its tensors were on `device`.
template <class T>
std::string as_if_on(std::string_view device, const T& value) {
  core::Writer writer(nullptr);
  writer.finish(writer.write(value));
  const core::u32 name = writer.builder().intern(device);
  for (const auto& buffer : writer.builder().graph().buffers)
    const_cast<core::BufferEntry&>(buffer).device = name;
  core::Encoder encoder(writer.builder(), {});
  std::string bytes(encoder.size_bound(), 0);
  encoder.write(reinterpret_cast<std::byte*>(bytes.data()));
  return bytes;
}

TEST(Devices, ACudaRunOpensWithoutAGpuAndStaysLinked) {
  if (torch::cuda::is_available()) GTEST_SKIP() << "needs a machine without a GPU";
  Training run = start();
  run.home = torch::Device("cuda:3");
  const std::string message = as_if_on("cuda:3", run);
  std::istringstream stream(message);
  Training runs[] = {sealift::deserialize<Training>(message),
                     sealift::deserialize<Training>(stream), start()};
  sealift::restore(runs[2], std::span(message));
  train(run);
  for (Training& opened : runs) {
    train(opened);
    EXPECT_TRUE(same_state(*opened.net, *run.net));
    EXPECT_TRUE(opened.home.is_cpu());
  }
  EXPECT_THAT(ERROR_OF(invalid, sealift::deserialize<Training>(message, {.device = torch::kCUDA})),
              HasSubstr("'cuda' was asked for, but this process has 0"));
}

TEST(Devices, ACudaBuildOfLibTorchLendsItsRuntime) {
  if (!at::globalContext().hasCUDART()) GTEST_SKIP() << "needs a CUDA build of LibTorch";
  EXPECT_TRUE(core::Accelerators::can_reach({torch::kCUDA, 0}));
}

// The meta device stands for one that only torch's own copy reaches.
TEST(Devices, TheOptionMovesTensorsWithTheirViewsButNotRngState) {
  const Tensor base = torch::ones({8});
  using Value = std::tuple<std::vector<Tensor>, torch::Device, at::Generator>;
  const Value value{{base, base.slice(0, 2), torch::empty({0}), default_generator().get_state()},
                    torch::kCPU,
                    default_generator()};
  const auto [tensors, home, generator] =
      convert<Value>(value, {.device = torch::Device(torch::kMeta)});
  EXPECT_TRUE(tensors[0].is_meta() && tensors[2].is_meta() && home.is_meta());
  EXPECT_TRUE(tensors[1].is_alias_of(tensors[0]));
  EXPECT_TRUE(same_bits(tensors[3], generator.get_state()));
  const std::string tagged = as_if_on("xpu:1", base);
  EXPECT_TRUE(sealift::deserialize<Tensor>(tagged, {.device = {{"xpu", "meta"}}}).is_meta());
  EXPECT_TRUE(sealift::deserialize<Tensor>(tagged, {.device = {{"xpu:0", "meta"}}}).is_cpu());
}

TEST(Devices, RestoreKeepsOptimizerStateBesideItsParameter) {
  Training target = start();
  target.optimizer.state().clear();
  sealift::restore(target, sealift::to_bytes(start()), {.device = "meta"});
  EXPECT_TRUE(moment(target).is_cpu());
}

/// Is written as a generator is.
struct SavedGenerator {
  std::string device;
  Tensor state;
};

TEST(Devices, AnAcceleratorsGeneratorGivesItsSeedToOneOnTheCpu) {
  const Tensor seed_and_offset = torch::tensor({7, 400}).view(torch::kByte);
  const Tensor philox_state = torch::ones({28}, torch::kByte);
  for (const SavedGenerator& saved : {SavedGenerator{"cuda:0", seed_and_offset},
                                      {"mps", torch::cat({philox_state, seed_and_offset})}}) {
    EXPECT_EQ(convert<at::Generator>(saved, {.device = "cpu"}).current_seed(), 7U) << saved.device;
  }
}

class TorchGpu : public testing::Test {
 protected:
  void SetUp() override {
    if (!torch::cuda::is_available()) GTEST_SKIP() << "needs a GPU";
  }

  const torch::Device gpu{torch::kCUDA, 0};
};

TEST_F(TorchGpu, TensorsAreStagedAndReturnWithTheirViews) {
  const Tensor base = torch::randn({3000, 1000}, gpu);
  const std::vector sent{base, base.slice(0, 5).t(), base.clone().select(1, 3),
                         base.slice(0, 0, 0)};
  by_every_route<std::vector<Tensor>>(sent, [&](const std::vector<Tensor>& loaded) {
    for (std::size_t i = 0; i < sent.size(); ++i)
      EXPECT_TRUE(loaded[i].device() == gpu && loaded[i].equal(sent[i])) << i;
    EXPECT_TRUE(loaded[1].is_alias_of(loaded[0]));
  });
}

TEST_F(TorchGpu, BadSparseIndicesAreRefusedAndTheDeviceStillWorks) {
  const Tensor good = torch::eye(3).to_sparse_csr();
  const Tensor bad = good.clone();
  bad.col_indices().fill_(99);
  EXPECT_THAT(ERROR_OF(mismatch, convert<Tensor>(bad, {.device = gpu})), HasSubstr("col_indices"));
  EXPECT_TRUE(convert<Tensor>(good, {.device = gpu}).to_dense().cpu().equal(torch::eye(3)));
}

TEST_F(TorchGpu, QueuedKernelsAreWhatIsSaved) {
  const Tensor tensor = torch::zeros({1 << 26}, gpu);
  for (int i = 0; i < 500; ++i) tensor.add_(1);
  EXPECT_TRUE(convert<Tensor>(tensor, {.device = "cpu"}).eq(500).all().item<bool>());
}

TEST_F(TorchGpu, TrainingGoesOnWhereverTheRunIsOpened) {
  Training run = start(gpu, 600);
  const std::string message = bytes_of(run);
  Training loaded = sealift::deserialize<Training>(message);
  Training restored = start(gpu, 600);
  Training on_cpu = start(torch::kCPU, 600);
  sealift::restore(restored, std::span(message));
  sealift::restore(on_cpu, std::span(message), {.device = "cpu"});
  Training back = convert<Training>(on_cpu, {.device = gpu});
  EXPECT_TRUE(moment(on_cpu).is_cpu() && moment(back).is_cuda() && back.home == gpu);
  train(run);
  for (Training* other : {&loaded, &restored, &back}) {
    train(*other);
    EXPECT_TRUE(other->net->first->weight.equal(run.net->first->weight));
  }
}

}  // namespace device_test

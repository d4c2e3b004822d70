// Saves a module with its optimizer, and gets both back in the two ways: rebuilt, and restored.
// Then trains with a Checkpointer, which resumes if the program is killed and started again.
#include <torch/torch.h>

#include <iostream>
#include <sealift/registry/sampler.hpp>
#include <sealift/registry/torch/checkpointer.hpp>
#include <sealift/torch.hpp>

struct NetConfig {
  int64_t inputs = 8;
  int64_t outputs = 1;
};

struct NetImpl : torch::nn::Module {
  explicit NetImpl(NetConfig given)
      : config(given), fc(register_module("fc", torch::nn::Linear(given.inputs, given.outputs))) {}
  torch::Tensor forward(const torch::Tensor& x) { return fc(x); }

  NetConfig config;
  torch::nn::Linear fc;
};
TORCH_MODULE(Net);

struct FixedImpl : NetImpl {
  FixedImpl() : NetImpl({}) {}
};
TORCH_MODULE(Fixed);

struct Run {
  Net model;
  torch::optim::Adam optimizer;
};

float train_step(Net& model, torch::optim::Optimizer& optimizer, const torch::Tensor& batch) {
  optimizer.zero_grad();
  model(batch).square().mean().backward();
  optimizer.step();
  return model->fc->weight.sum().item<float>();
}

/// Returns whether the next step is the same after loading and after restoring.
bool save_and_get_back(Net& model, torch::optim::Adam& optimizer, const torch::Tensor& data) {
  sealift::registry().add_module<Net>("Net", &NetImpl::config);  // NetImpl(config)
  sealift::registry().add_module<Fixed>("Fixed");                // FixedImpl()

  auto run = sealift::bundle("model", model, "optimizer", optimizer);
  sealift::save(run, "run.slift");
  sealift::restore(run, "run.slift");

  auto loaded = sealift::load<Run>("run.slift");  // New objects, still linked.
  return train_step(loaded.model, loaded.optimizer, data) == train_step(model, optimizer, data);
}

/// Returns the number of steps.
std::int64_t train_resumably(Net& model, torch::optim::Adam& optimizer, const torch::Tensor& data) {
  const auto size = static_cast<std::size_t>(data.size(0));
  const auto train = [&](const std::vector<std::int64_t>& indices) {
    train_step(model, optimizer, data.index_select(0, torch::tensor(indices)));
  };

  sealift::Sampler sampler(size, {.batch_size = 64});
  auto state = sealift::bundle("model", model, "optimizer", optimizer, "sampler", sampler);

  sealift::TorchCheckpointer checkpoints("runs/a", {.every_seconds = 600, .background = true});
  std::int64_t step = checkpoints.restore(state);
  while (sampler.epoch() < 10) {
    for (auto indices = sampler.next(); !indices.empty(); indices = sampler.next()) {
      train(indices);
      checkpoints.save_if_due(state, ++step);
    }
  }
  checkpoints.close();
  return step;
}

int main() try {
  Net model(NetConfig{});
  torch::optim::Adam optimizer(model->parameters(), 0.01);
  const torch::Tensor data = torch::randn({100, 8});
  train_step(model, optimizer, data);

  const bool is_same = save_and_get_back(model, optimizer, data);
  std::cout << "the next step " << (is_same ? "is the same" : "differs") << " in both copies\n";
  const std::int64_t steps = train_resumably(model, optimizer, data);
  std::cout << "trained for " << steps << " steps\n";
  return is_same && steps == 20 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

// Saves a module with its optimizer, and gets both back in the two ways: rebuilt, and restored.
#include <torch/torch.h>

#include <iostream>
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

struct Checkpoint {
  Net model;
  torch::optim::Adam optimizer;
  int step = 0;
};

float train_step(Net& model, torch::optim::Optimizer& optimizer) {
  optimizer.zero_grad();
  const torch::Tensor loss = model(torch::ones({4, 8})).square().mean();
  loss.backward();
  optimizer.step();
  return model->fc->weight.sum().item<float>();
}

int main() try {
  Net model(NetConfig{});
  torch::optim::Adam optimizer(model->parameters(), 0.01);
  train_step(model, optimizer);
  int step = 1;

  sealift::registry().add_module<Net>("Net", &NetImpl::config);
  auto state = sealift::bundle("model", model, "optimizer", optimizer, "step", step);
  sealift::save(state, "checkpoint.slift");
  const float expected = train_step(model, optimizer);

  auto loaded = sealift::load<Checkpoint>("checkpoint.slift");  // new objects, still linked
  sealift::restore(state, "checkpoint.slift");                  // or into the live ones

  const bool right = train_step(loaded.model, loaded.optimizer) == expected &&
                     train_step(model, optimizer) == expected;
  std::cout << "step " << loaded.step + 1 << (right ? " is the same" : " differs")
            << " after loading and after restoring\n";
  return right ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

// The C++ side of test_languages.py. Takes a run from its input, trains it, and writes it out.
#include <torch/torch.h>

#include <filesystem>
#include <iostream>
#include <sealift/torch.hpp>

namespace {

enum class Split : std::uint8_t { train, test };

struct Sample {
  std::int32_t label = 0;
  double weight = 0;
};

struct Settings {
  std::string name;
  std::int64_t steps = 0;
  Split split = Split::train;
  std::optional<double> clip;
  std::vector<Sample> samples;
  std::map<std::string, std::filesystem::path> folders;
};

/// Its layers are declared in another order than in Python.
struct NetImpl : torch::nn::Module {
  torch::Tensor forward(const torch::Tensor& x) { return head(norm(body(x)).tanh()); }

  torch::nn::Linear head = register_module("head", torch::nn::Linear(8, 2));
  torch::nn::BatchNorm1d norm = register_module("norm", torch::nn::BatchNorm1d(8));
  torch::nn::Linear body =
      register_module("body", torch::nn::Linear(torch::nn::LinearOptions(4, 8).bias(false)));
};
TORCH_MODULE(Net);

}  // namespace

int main() try {
  Net model;
  torch::optim::Adam optimizer(model->parameters(), 123.0);
  Settings settings;
  std::vector<torch::Tensor> tensors;
  auto run = sealift::bundle("model", model, "optimizer", optimizer, "settings", settings,
                             "tensors", tensors);
  sealift::restore(run, sealift::Descriptor{0});
  for (std::int64_t step = 0; step < settings.steps; ++step) {
    optimizer.zero_grad();
    model(torch::linspace(-1, 1, 24).reshape({6, 4})).square().sum().backward();
    optimizer.step();
  }
  settings.name += " in C++";
  sealift::serialize(run, sealift::Descriptor{1});
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

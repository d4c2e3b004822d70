// Usage: example_resnet WEIGHTS OUTPUT
// Takes a ResNet-18's weights straight from Hugging Face, as in timm/resnet18.a1_in1k's
// model.safetensors, and saves the model with what it makes of a test pattern.
#include <torch/torch.h>

#include <iostream>
#include <sealift/torch.hpp>

namespace nn = torch::nn;

nn::Conv2d convolution(int64_t inputs, int64_t outputs, int64_t size, int64_t stride) {
  return nn::Conv2d(
      nn::Conv2dOptions(inputs, outputs, size).stride(stride).padding(size / 2).bias(false));
}

/// The children's names are those in the file.
struct Block : nn::Module {
  Block(int64_t inputs, int64_t outputs)
      : conv1(register_module("conv1", convolution(inputs, outputs, 3, outputs / inputs))),
        bn1(register_module("bn1", nn::BatchNorm2d(outputs))),
        conv2(register_module("conv2", convolution(outputs, outputs, 3, 1))),
        bn2(register_module("bn2", nn::BatchNorm2d(outputs))) {
    if (inputs == outputs) return;
    downsample = register_module(
        "downsample", nn::Sequential(convolution(inputs, outputs, 1, 2), nn::BatchNorm2d(outputs)));
  }

  torch::Tensor forward(const torch::Tensor& x) {
    return (bn2(conv2(bn1(conv1(x)).relu())) + (downsample ? downsample->forward(x) : x)).relu();
  }

  nn::Conv2d conv1;
  nn::BatchNorm2d bn1;
  nn::Conv2d conv2;
  nn::BatchNorm2d bn2;
  nn::Sequential downsample = nullptr;
};

struct ResNet : nn::Module {
  ResNet() {
    for (int64_t i = 0; i < 4; ++i) {
      const int64_t width = 64 << i;
      const nn::Sequential layer(Block(i == 0 ? width : width / 2, width), Block(width, width));
      layers.push_back(register_module("layer" + std::to_string(i + 1), layer));
    }
  }

  torch::Tensor forward(const torch::Tensor& images) {
    torch::Tensor x = torch::max_pool2d(bn1(conv1(images)).relu(), 3, 2, 1);
    for (nn::Sequential& layer : layers) x = layer->forward(x);
    return fc(x.mean({2, 3}));
  }

  nn::Conv2d conv1 = register_module("conv1", convolution(3, 64, 7, 2));
  nn::BatchNorm2d bn1 = register_module("bn1", nn::BatchNorm2d(64));
  std::vector<nn::Sequential> layers;
  nn::Linear fc = register_module("fc", nn::Linear(512, 1000));
};

int main(int argc, char** argv) try {
  if (argc != 3) throw std::invalid_argument("usage: example_resnet WEIGHTS OUTPUT");
  const std::string weights = argv[1];

  const auto model = std::make_shared<ResNet>();
  sealift::restore(model, weights);  // A .safetensors file, or a .safetensors.index.json

  model->eval();
  const torch::NoGradGuard no_grad;
  const torch::Tensor images = torch::arange(3 * 64 * 64).sin().view({1, 3, 64, 64});
  const torch::Tensor scores = model->forward(images);
  std::cout << "class " << scores.argmax().item<int64_t>() << '\n';
  sealift::save(sealift::bundle("model", model, "images", images, "scores", scores), argv[2]);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

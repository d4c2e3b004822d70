// A module as a user would write it. All that sealift needs is register_model().
#pragma once

#include <torch/torch.h>

#include <sealift/torch.hpp>

#include "common/examples.hpp"

namespace sealift::programs {

struct CnnConfig {
  std::int64_t channels = 16;
  std::int64_t hidden = 128;
  double dropout = 0.2;
};

/// Two convolutions and two dense layers. Batch norm gives it buffers, and dropout makes its
/// training depend on the generator.
class CnnImpl : public torch::nn::Module {
 public:
  explicit CnnImpl(CnnConfig given) : config(given) {
    namespace nn = torch::nn;
    const auto convolution = [](std::int64_t in, std::int64_t out) {
      return nn::Conv2d(nn::Conv2dOptions(in, out, 3).padding(1).bias(false));
    };
    const std::int64_t narrow = config.channels;
    const std::int64_t wide = 2 * narrow;
    const std::int64_t side = image_side / 4;
    conv1_ = register_module("conv1", convolution(1, narrow));
    norm1_ = register_module("norm1", nn::BatchNorm2d(narrow));
    conv2_ = register_module("conv2", convolution(narrow, wide));
    norm2_ = register_module("norm2", nn::BatchNorm2d(wide));
    hidden_ = register_module("hidden", nn::Linear(wide * side * side, config.hidden));
    dropout_ = register_module("dropout", nn::Dropout(config.dropout));
    output_ = register_module("output", nn::Linear(config.hidden, class_count));
  }

  /// From bytes shaped [batch, side, side] to a score for each class.
  torch::Tensor forward(const torch::Tensor& images) {
    // With the channels last, pooling is several times faster on a CPU.
    torch::Tensor x = images.unsqueeze(1).div(255).to(torch::MemoryFormat::ChannelsLast);
    x = norm1_(torch::max_pool2d(conv1_(x), 2)).relu();
    x = norm2_(torch::max_pool2d(conv2_(x), 2)).relu();
    return output_(dropout_(hidden_(x.flatten(1)).relu()));
  }

  CnnConfig config;

 private:
  torch::nn::Conv2d conv1_{nullptr};
  torch::nn::BatchNorm2d norm1_{nullptr};
  torch::nn::Conv2d conv2_{nullptr};
  torch::nn::BatchNorm2d norm2_{nullptr};
  torch::nn::Linear hidden_{nullptr};
  torch::nn::Dropout dropout_{nullptr};
  torch::nn::Linear output_{nullptr};
};
TORCH_MODULE(Cnn);

inline void register_model() {
  sealift::registry().add_module<Cnn>("programs.Cnn", &CnnImpl::config);
}

/// torch::nn::Module has no forward() of its own.
inline torch::Tensor forward(torch::nn::Module& model, const torch::Tensor& images) {
  return dynamic_cast<CnnImpl&>(model).forward(images);
}

}  // namespace sealift::programs

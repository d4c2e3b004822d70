#pragma once

#include <torch/torch.h>

#include <sealift/torch.hpp>
#include <support/support.hpp>

namespace nn = torch::nn;
using torch::Tensor;

inline bool same_bits(const Tensor& a, const Tensor& b) {
  if (!a.defined() || !b.defined()) return a.defined() == b.defined();
  if (a.sizes() != b.sizes() || a.dtype() != b.dtype()) return false;
  const Tensor x = a.detach().resolve_conj().resolve_neg().contiguous();
  const Tensor y = b.detach().resolve_conj().resolve_neg().contiguous();
  return a.numel() == 0 || std::memcmp(x.const_data_ptr(), y.const_data_ptr(), x.nbytes()) == 0;
}

/// Every parameter and buffer is bit-equal to the one of its name.
inline testing::AssertionResult same_state(const nn::Module& a, const nn::Module& b) {
  for (const auto& [left, right] : {std::pair(a.named_parameters(), b.named_parameters()),
                                    std::pair(a.named_buffers(), b.named_buffers())}) {
    if (left.size() != right.size()) return testing::AssertionFailure() << "the names differ";
    for (const auto& item : left) {
      if (!same_bits(*item, right[item.key()]))
        return testing::AssertionFailure() << item.key() << " differs";
    }
  }
  return testing::AssertionSuccess();
}

inline at::Generator default_generator() {
  return at::detail::getDefaultCPUGenerator();
}

struct NetConfig {
  std::int64_t hidden = 4;
  double dropout = 0;
  bool reversed = false;
};

/// Both linear layers have one shape, so mixing them up would go unnoticed by any check of shapes.
struct NetImpl : nn::Module {
  explicit NetImpl(NetConfig given)
      : config(given),
        first(given.hidden, given.hidden),
        second(given.hidden, given.hidden),
        norm(given.hidden),
        dropout(given.dropout) {
    if (config.reversed) register_module("second", second);
    register_module("first", first);
    if (!config.reversed) register_module("second", second);
    register_module("norm", norm);
    register_module("dropout", dropout);
    scale = register_parameter("scale", torch::rand({1}));
  }

  Tensor forward(const Tensor& x) { return scale * second(dropout(norm(first(x)).tanh())); }

  NetConfig config;
  nn::Linear first;
  nn::Linear second;
  nn::BatchNorm1d norm;
  nn::Dropout dropout;
  Tensor scale;
};
TORCH_MODULE(Net);

inline Net make_net(NetConfig config = {}) {
  [[maybe_unused]] static auto& once =
      sealift::registry().add_module<Net>("test.Net", &NetImpl::config);
  return Net(config);
}

inline Tensor inputs(std::int64_t width = 4) {
  return torch::linspace(-2, 3, 6 * width).sin().reshape({6, width});
}
